// Turns a Hugging Face folder into one .kinglet file.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "kinglet/result.h"
#include "kinglet/types.h"

namespace kinglet {

struct PackOptions {
  std::string bits = "4";                      // "4" or "5" (with a 6-bit head), "6", "8" or "f32"
  std::optional<std::string> chat_template{};  // Jinja source, in place of the folder's own
  int threads = 0;                             // 0: the fast cores
  Progress progress{};
  // A LoRA adapter of any rank to add to the weights before they are rounded: a PEFT folder, or a file that
  // Adapter::save() wrote. The result has a ModelInfo::checkpoint of its own.
  std::optional<std::filesystem::path> merge_adapter{};
};

// Holds one layer in memory at a time, and any adapter. `output` is replaced only once the new file is whole.
Result<void> pack(const std::filesystem::path& folder, const std::filesystem::path& output,
                  const PackOptions& options = {}) noexcept;

}  // namespace kinglet
