// Which heads look up single facts from far back, and so need to keep many slots: those that suddenly give
// much attention to a distant token that had little before. Plain attention to distant tokens is no guide,
// since heads that spread it thinly, or always give it to the same few, lose little with a small cache.
#pragma once

#include "quantize/calibration/smoothing.h"

namespace kinglet::quantize {

float retrieval_score(const graph::AttentionShape& shape, int head, const AttentionSamples& samples);

}  // namespace kinglet::quantize
