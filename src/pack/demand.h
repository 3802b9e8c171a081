// Which heads look up single facts from far back, and so need to keep many slots: those that suddenly give
// much attention to a distant token that had little before. Plain attention to distant tokens is no guide,
// since heads that spread it thinly, or always give it to the same few, lose little with a small cache.
#pragma once

#include "pack/profiles.h"

namespace kinglet::packing {

float measure_demand(const graph::AttentionShape& shape, int head, const AttentionSamples& samples);

}  // namespace kinglet::packing
