// LFM2's gated short convolution. The input is [B, C, x], and the output C * (causal_conv(B * x) + bias).
#pragma once

#include "graph/op.h"

namespace kinglet::graph::ops {

extern const OpType kConvolution;

}  // namespace kinglet::graph::ops
