// Effort::kGood: a text goes through the guide and through the rounded model abreast, and each matrix is
// rounded when they reach it, so as to bring the rounded model's output closest to the guide's.
#pragma once

#include "quantize/allocation/bit_widths.h"
#include "quantize/panels.h"
#include "quantize/work_folder.h"
#include "train/compute/batch.h"

namespace kinglet::quantize {

// Returns pieces that together hold every matrix and multiplier, under their names in a model file.
std::vector<WorkFile> quantize_sequentially(const Job& job, const WorkFile& guide, const BitWidths& widths,
                                            std::span<const train::Batch> batches, const WorkFolder& work,
                                            Report report);

}  // namespace kinglet::quantize
