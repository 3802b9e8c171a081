// GPTQ over a whole model (Effort::kGood). The calibration text advances through the 8-bit reference and the
// quantized model in lockstep, and each matrix is quantized when they reach it, so as to bring the quantized
// model's output closest to the reference's.
#pragma once

#include "quantize/allocation/bit_widths.h"
#include "quantize/panels.h"
#include "quantize/work_folder.h"
#include "train/compute/batch.h"

namespace kinglet::quantize {

// Returns work files that together hold every matrix and multiplier, under their model-file section names.
std::vector<WorkFile> quantize_sequentially(const Job& job, const WorkFile& reference,
                                            const BitWidths& bit_widths,
                                            std::span<const train::Batch> batches, const WorkFolder& work,
                                            ProgressFn report);

}  // namespace kinglet::quantize
