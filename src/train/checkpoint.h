// The resumable state of a training run, and its file. docs/reference/file-format.md describes the sections.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "format/container.h"
#include "train/batch_schedule.h"

namespace kinglet::train {

struct HeldOut {
  double loss = 0;
  double accuracy = 0;  // for a task that measures one
};

// The training loop's own state.
struct Checkpoint {
  int steps = 0;
  Cursor cursor{};
  std::uint64_t tokens = 0;
  double loss = 0;
  double seconds = 0;  // counted only towards a limit

  // Held-out evaluation.
  int last_eval_step = -1;  // -1: not even the baseline yet
  int best_step = 0;        // 0: none yet, or the initial weights
  double loss_before = 0;
  HeldOut best{};
};

// Arrays of fixed size, stored end to end.
struct StateSection {
  const char* name;
  std::vector<std::span<std::byte>> parts;
  bool is_floats = false;  // which must all be finite
};

inline StateSection float_section(const char* name, std::span<float> values) {
  return {name, {std::as_writable_bytes(values)}, true};
}

inline std::span<const float> as_floats(Bytes bytes) { return format::as_array<float>(bytes); }

// What must match for a run to resume from a checkpoint.
struct CheckpointKey {
  std::string model;
  std::map<std::string, std::string> settings;  // the names appear in error messages
  std::size_t weight_bytes = 0;
  std::size_t sequences = 0;
  // If so, another count of sequences restarts the epoch and the held-out evaluation, but keeps the weights.
  bool data_may_grow = false;
};

// `extra_sections` writes the caller's own sections, or reads them once the rest has been validated.
void write_checkpoint(const std::filesystem::path& path, const CheckpointKey& key,
                      const Checkpoint& checkpoint, std::span<const StateSection> sections,
                      FunctionRef<void(format::ContainerWriter&)> extra_sections);
// Changes the sections only on success.
Checkpoint read_checkpoint(const std::filesystem::path& path, const CheckpointKey& key,
                           std::span<const StateSection> sections,
                           FunctionRef<void(const format::Container&)> extra_sections);
std::uint64_t tokens_in_checkpoint(const std::filesystem::path& path);

}  // namespace kinglet::train
