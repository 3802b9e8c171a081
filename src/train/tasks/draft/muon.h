// The Muon optimizer (Jordan et al., 2024): each matrix steps along its momentum, orthogonalized by
// Newton-Schulz iteration. Like Adam here, it keeps a running average of the weights in place of rate decay.
#pragma once

#include "train/compute/optimizer.h"
#include "train/tasks/draft/parameters.h"

namespace kinglet::train {

class Muon {
 public:
  Muon(Gemm& gemm, const speculative::Shape& shape);

  // Overwrites `gradient`, and calls `on_matrix` after each matrix. Returns false, and changes nothing, if
  // the gradient is not finite.
  bool update(OptimizerState& state, std::span<float> gradient, int step_number,
              FunctionRef<void()> on_matrix);

 private:
  void orthogonalize(const MatrixView& matrix);

  Gemm& gemm_;
  speculative::Shape shape_;
  RowArena arena_;
  Rows gram_;
  Rows factor_;
};

}  // namespace kinglet::train
