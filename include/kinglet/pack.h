// Turns a Hugging Face folder or a GGUF file into one .kinglet file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "kinglet/result.h"
#include "kinglet/trainer.h"
#include "kinglet/types.h"

namespace kinglet {

// More effort gives a more faithful model of the same size and speed.
enum class Effort : int {
  kFast = 0,  // rounds each weight to its nearest value
  kGood = 1,  // lets later weights make up for the errors of earlier ones
  kBest = 2,  // and then trains the rounded model on the predictions of the unrounded one
};

// Each matrix gets the bit width that its sensitivity calls for: about 5 bits a weight in all for a model of
// under a billion parameters, and the size of "4" for a larger one.
inline constexpr const char* kAutoBits = "auto";

struct PackOptions {
  std::string bits = kAutoBits;  // or one width: "4" or "5" (with a 6-bit head), "6", "8" or "f32"
  std::optional<std::string> chat_template{};  // Jinja source, in place of the folder's own
  int threads = 0;                             // 0: the fast cores
  Progress progress{};
  // A LoRA adapter of any rank to add to the weights before they are rounded: whatever Adapter::open()
  // takes. The result has a ModelInfo::checkpoint of its own.
  std::optional<std::filesystem::path> merge_adapter{};

  // Above 0: the most bytes for the file. Each matrix then gets a width of its own, and `bits` does not
  // count.
  std::uint64_t size = 0;
  Effort effort = Effort::kFast;
  // Calibration data, for choosing bit widths and for more effort. The model itself writes what is lacking.
  TrainingData data{};

  // The model's defaults for replies, in place of those in generation_config.json or the GGUF file.
  SamplingOptions sampling{};
};

// In place of a folder it takes a GGUF file, or a model that was packed with 8 bits or f32. `output` is
// replaced only once the new file is whole. Fast packing holds one layer in memory at a time, and any
// adapter.
//
// With a size, data or more effort, it keeps its work in a folder named `output` with ".work" added, until it
// succeeds. After a failure or a cancel, the same call goes on from there.
Result<void> pack(const std::filesystem::path& folder, const std::filesystem::path& output,
                  const PackOptions& options = {}) noexcept;

}  // namespace kinglet
