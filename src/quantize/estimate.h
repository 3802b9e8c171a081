// The sections that a packed model will have, known before any weight is quantized.
#pragma once

#include "quantize/import/source_model.h"

namespace kinglet::quantize {

// The length of a quantized model's file, less the bytes of its matrices.
std::uint64_t bytes_besides_matrices(const SourceModel& origin, const format::ModelDescription& description);

struct PackEstimate {
  Model model;                  // can describe itself and estimate its memory, but all its weights are zeros
  std::uint64_t packing_bytes;  // the working memory that packing needs
};

// What pack() would write for these arguments, but with `--bits 4` for chosen bit widths. It takes no longer
// than reading the source, and leaves no file.
PackEstimate open_estimate(const std::filesystem::path& folder, const std::filesystem::path& output,
                           const PackOptions& options, const ModelOptions& model_options);

}  // namespace kinglet::quantize
