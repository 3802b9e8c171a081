// Scores retrieval heads, which look up single facts from far back and so need many KV cache slots. The score
// counts sudden attention to a distant token that had little before. Total attention to distant tokens would
// mislead: heads that spread it thinly, or always give it to the same few, lose little with a small cache.
#pragma once

#include "quantize/calibration/smoothing.h"

namespace kinglet::quantize {

float retrieval_score(const graph::AttentionShape& shape, int head, const AttentionSamples& samples);

}  // namespace kinglet::quantize
