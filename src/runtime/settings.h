// Thread counts, CPU affinity and prefill chunk size, and the profile file that stores a device's tuned ones.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kinglet/model.h"

namespace kinglet::runtime {

constexpr int kPassRows = 256;  // the most tokens in one pass
constexpr int kMinPromptChunk = 32;

struct Placement {
  int threads = 1;
  std::vector<int> cpus{};  // for the calling thread too; empty: threads stay where they are

  bool operator==(const Placement&) const = default;
};

struct Settings {
  Placement decoding{};
  Placement prompt{};
  int prompt_chunk = kPassRows;

  bool operator==(const Settings&) const = default;
};

Settings default_settings(int fast_cores);

// Identifies the processor and the model that a profile entry was tuned for.
struct ProfileKey {
  std::string processor;
  std::string model;  // with its kernels, and the CPUs that the app may use
};

// None if the file is missing, is from another processor, or lacks the model.
std::optional<Settings> read_profile(const std::filesystem::path& path, const ProfileKey& key);
// Keeps the entries of other models on this processor. Refuses to replace a file that is not a profile.
void write_profile(const std::filesystem::path& path, const ProfileKey& key, const Settings& settings);

ProfileKey profile_key(const ModelInfo& info);

}  // namespace kinglet::runtime
