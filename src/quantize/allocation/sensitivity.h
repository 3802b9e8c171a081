// Estimates the KL divergence that quantizing each matrix would add, from the Fisher information.
//
// To second order, weight noise adds half its squared dot product with the gradient to the KL, if the targets
// are sampled from the model itself. So one backward pass covers all matrices and bit widths. A text's
// gradients are summed before they are squared, since all its tokens see the same weight errors: those of
// keys partly cancel, and those of values add up.
#pragma once

#include "quantize/allocation/bit_widths.h"
#include "quantize/panels.h"
#include "train/compute/batch.h"
#include "train/compute/compute_context.h"

namespace kinglet::quantize {

// By WeightId. `reference` runs the model at 8 bits. `score` is a reward model's head, and otherwise empty.
// `report` is called after each layer and each part of the head, so it may release the reference's pages.
std::vector<KlByBitWidth> measure_sensitivity(const train::ComputeContext& reference,
                                              const SourceWeights& source, std::span<const float> score,
                                              std::span<const train::Batch> batches, ProgressFn report);

// The reference's batch capacity, halved until measure_sensitivity() fits in about `bytes`.
int sensitivity_capacity(train::ComputeContext reference, std::uint64_t bytes);

}  // namespace kinglet::quantize
