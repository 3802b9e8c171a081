// LFM2's gated causal convolution (graph::OpKind::kConvolution) over whole sequences, and its input gradient.
#pragma once

#include <span>

#include "train/compute/compute_context.h"

namespace kinglet::train {

struct Convolution {
  const ComputeContext& compute;
  const graph::Op& op;
  std::span<const int> positions;  // by row
  Rows input;

  void forward(Rows out) const;
  void backward(Rows gradient, Rows out) const;  // overwrites `out`
};

}  // namespace kinglet::train
