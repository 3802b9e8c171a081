// How much each matrix's rounding would move the model's predictions.
//
// To second order, noise in the weights adds half its squared product with their gradient to the KL
// divergence, if the gradient is that of tokens which the model itself has drawn. So one backward pass
// answers for all matrices and widths at once. A text's gradients are summed before they are squared, since
// all its tokens meet the same errors: those of keys partly cancel, and those of values add up.
#pragma once

#include "pack/panels.h"
#include "pack/widths.h"
#include "train/batch.h"
#include "train/machine.h"

namespace kinglet::packing {

// By WeightId. `guide` runs the model at 8 bits. `score` is a reward model's head, and empty for any other.
// `report` is called after each layer and each part of the head, so it may release the guide's pages.
std::vector<Harm> measure_harms(const train::Machine& guide, const Source& source,
                                std::span<const float> score, std::span<const train::Batch> batches,
                                Report report);

// The guide's capacity, halved until measuring fits in about `bytes`.
int sensitivity_capacity(train::Machine guide, std::uint64_t bytes);

}  // namespace kinglet::packing
