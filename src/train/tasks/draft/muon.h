// The Muon optimizer (Jordan et al., 2024): each matrix steps along its momentum, orthogonalized by
// Newton-Schulz iteration. Like Adam here, it keeps a running average of the weights in place of rate decay.
#pragma once

#include "train/tasks/draft/parameters.h"

namespace kinglet::train {

class Muon {
 public:
  Muon(Gemm& gemm, const speculative::Shape& shape, Parameters initial);

  // Overwrites `gradient`. Fails on one that is not finite, and then changes nothing.
  void update(Parameters& gradient);

  int steps = 0;
  Parameters weights;
  Parameters average;
  Parameters momentum;

 private:
  void orthogonalize(const MatrixView& matrix);

  Gemm& gemm_;
  RowArena arena_;
  Rows gram_;
  Rows factor_;
};

}  // namespace kinglet::train
