// Effort::kGood: a text goes through the guide and through the rounded model abreast, and each matrix is
// rounded when they reach it, so as to bring the rounded model's output closest to the guide's.
#pragma once

#include "pack/careful/work_folder.h"
#include "pack/panels.h"
#include "pack/widths.h"
#include "train/batch.h"

namespace kinglet::packing {

// Returns pieces that together hold every matrix and multiplier, under their names in a model file.
std::vector<Piece> compensate(const Job& job, const Piece& guide, const Widths& widths,
                              std::span<const train::Batch> batches, const WorkFolder& work, Report report);

}  // namespace kinglet::packing
