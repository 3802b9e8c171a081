// Predicts a packed model's file size and memory use from its layout, before any weight is quantized.
#pragma once

#include "quantize/import/source_model.h"

namespace kinglet::quantize {

// The size of a quantized model's file without its matrices.
std::uint64_t non_matrix_bytes(const SourceModel& source, const format::ModelDescription& description);

struct PackEstimate {
  Model model;                  // can describe itself and estimate its memory, but all its weights are zeros
  std::uint64_t packing_bytes;  // the working memory that packing needs
};

// Opens a stand-in for what pack() would write, with `--bits 4` in place of mixed bit widths. It takes no
// longer than reading the source, and leaves no file.
PackEstimate open_estimate(const std::filesystem::path& folder, const std::filesystem::path& output,
                           const PackOptions& options, const ModelOptions& model_options);

}  // namespace kinglet::quantize
