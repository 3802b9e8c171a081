// A gated delta net's or Mamba-2's token mixer: a short causal convolution and SiLU, which give queries, keys
// and values, and then each head's recurrent state. Its inputs are the convolution's input, each head's
// decay, and each head's gain: see kernels::Recurrence. Its output is the heads' values. For Mamba-2, whose
// skip connection needs them, the convolved values follow.
#pragma once

#include "graph/op.h"

namespace kinglet::graph::ops {

constexpr int kMaxRecurrentKeySize = 256;

extern const OpType kRecurrence;

}  // namespace kinglet::graph::ops
