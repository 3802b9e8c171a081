// Which heads look up single facts from far back, as far as the calibration text shows it. A cache goes by
// this until it has watched its own conversation: see cache/observer.h.
#pragma once

#include "pack/profiles.h"

namespace kinglet::packing {

float measure_demand(const graph::AttentionShape& shape, int head, const AttentionSamples& samples);

}  // namespace kinglet::packing
