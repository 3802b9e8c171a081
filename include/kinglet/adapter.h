// A LoRA or prompt-tuning adapter: a small change to a model, which each session may have or not.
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

// A cheap, copyable handle to numbers that never change. Any thread may use it. It serves the Model that it
// was opened for, keeps that alive, and counts against its ModelOptions::memory until the last handle and
// session let go of it. Opening it and letting go wait for the pass that is under way, if any.
class Adapter {
 public:
  // Reads all of a PEFT folder, a GGUF adapter or a file that save() wrote. The last fails with
  // ErrorCode::kWrongModel unless the model has the same ModelInfo::checkpoint.
  static Result<Adapter> open(const Model& model, const std::filesystem::path& path) noexcept;
  // Reads what save() wrote from inside a larger file, such as an APK.
  static Result<Adapter> open(const Model& model, int descriptor, std::uint64_t offset,
                              std::uint64_t length) noexcept;

  // Writes one file, with LoRA's numbers rounded to 8 bits. `path` is replaced only once the file is whole.
  Result<void> save(const std::filesystem::path& path) const noexcept;
  // Writes adapter_config.json and adapter_model.safetensors. It makes the folder, but not its parent.
  Result<void> export_peft(const std::filesystem::path& folder) const noexcept;

 private:
  friend struct runtime::Access;
  explicit Adapter(std::shared_ptr<const runtime::OpenAdapter> open) noexcept : open_(std::move(open)) {}

  std::shared_ptr<const runtime::OpenAdapter> open_;
};

// In a list of these, the LoRA adapters add up, and virtual tokens follow one another.
struct ScaledAdapter {
  Adapter adapter;
  float scale = 1;  // 0 leaves it out. Prompt tuning takes only 0 or 1.
};

}  // namespace kinglet
