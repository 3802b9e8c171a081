// Packing with mixed bit widths, GPTQ or distillation. All start from the 8-bit reference, the model
// quantized round-to-nearest at 8 bits: close enough to stand in for the floats, and four times as fast.
#pragma once

#include "quantize/plan.h"
#include "quantize/work_folder.h"
#include "train/corpus.h"

namespace kinglet::quantize {

// Writes every section of a model file except the description.
void write_calibrated(const SourceModel& source, const Plan& plan, const PackOptions& options,
                      const WorkFolder& work, format::ContainerWriter& out, ProgressFn report);

// Quantizes `source` at the bit widths of `model`, as Effort::kGood does but with more calibration text, none
// of it from the held-out part of `corpus`. The caller removes `output`'s work folder, which holds it.
WorkFile requantize_with_gptq(const SourceModel& source, const runtime::Engine& model,
                              const train::Corpus& corpus, const std::filesystem::path& output,
                              ProgressFn report);

}  // namespace kinglet::quantize
