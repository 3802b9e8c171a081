// How much each matrix's rounding would move the model's predictions.
//
// To second order, noise in the weights adds half its squared product with their gradient to the KL
// divergence, if the gradient is that of tokens which the model itself has drawn. So one backward pass
// answers for all matrices and widths at once. A text's gradients are summed before they are squared, since
// all its tokens meet the same errors: those of keys partly cancel, and those of values add up.
#pragma once

#include "quantize/allocation/bit_widths.h"
#include "quantize/panels.h"
#include "train/compute/batch.h"
#include "train/compute/compute_context.h"

namespace kinglet::quantize {

// By WeightId. `guide` runs the model at 8 bits. `score` is a reward model's head, and empty for any other.
// `report` is called after each layer and each part of the head, so it may release the guide's pages.
std::vector<KlByBitWidth> measure_sensitivity(const train::ComputeContext& guide, const SourceWeights& source,
                                              std::span<const float> score,
                                              std::span<const train::Batch> batches, Report report);

// The guide's capacity, halved until measuring fits in about `bytes`.
int sensitivity_capacity(train::ComputeContext guide, std::uint64_t bytes);

}  // namespace kinglet::quantize
