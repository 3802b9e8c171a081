// Merges a LoRA layer into the float weights that it adapts.
#pragma once

#include <span>

#include "adapter/tensors.h"

namespace kinglet::adapter {

// `out` holds whole rows of the weight, from row `first`. Fails if a sum overflows.
void merge_into(const LowRank& layer, const graph::WeightSpec& spec, int first, std::span<float> out);

}  // namespace kinglet::adapter
