// LoRA and prompt-tuning adapters. Each session chooses which adapters it applies to the model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "kinglet/result.h"

namespace kinglet {

class Model;

namespace runtime {
struct Access;
struct OpenAdapter;
}  // namespace runtime

// A cheap, copyable, thread-safe handle to an adapter's immutable weights. It works only with the Model that
// it was opened for, keeps that alive, and counts against its ModelOptions::memory until the last handle and
// session release it. Opening and releasing wait for the forward pass in progress, if any.
class Adapter {
 public:
  // Loads a PEFT folder, a GGUF adapter or a file that save() wrote into memory. A saved file fails with
  // ErrorCode::kWrongModel unless the model has the same ModelInfo::checkpoint.
  static Result<Adapter> open(const Model& model, const std::filesystem::path& path) noexcept;
  // Loads a saved adapter from inside a larger file, such as an APK.
  static Result<Adapter> open(const Model& model, int descriptor, std::uint64_t offset,
                              std::uint64_t length) noexcept;

  // Writes one file, with the LoRA weights quantized to 8 bits. `path` is replaced atomically.
  Result<void> save(const std::filesystem::path& path) const noexcept;
  // Writes adapter_config.json and adapter_model.safetensors. It creates the folder, but not its parent.
  Result<void> export_peft(const std::filesystem::path& folder) const noexcept;

 private:
  friend struct runtime::Access;
  explicit Adapter(std::shared_ptr<const runtime::OpenAdapter> open) noexcept : open_(std::move(open)) {}

  std::shared_ptr<const runtime::OpenAdapter> open_;
};

// An adapter and its strength. In a list, LoRA updates are summed and virtual tokens are concatenated.
struct ScaledAdapter {
  Adapter adapter;
  float scale = 1;  // 0 disables it. Prompt tuning takes only 0 or 1.
};

}  // namespace kinglet
