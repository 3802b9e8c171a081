// A low-rank gradient preconditioner, like Povey et al.'s online natural gradient. A few directions dominate
// a layer's inputs and gradients, and would cap the learning rate of all others. This tracks and damps them.
#pragma once

#include <vector>

#include "train/compute/compute_context.h"

namespace kinglet::quantize {

class Whitener {
 public:
  static constexpr int kMaxRank = 32;
  static constexpr std::size_t kMaxChannelBytes = 3 * kMaxRank * sizeof(float);  // of state()

  // A `power` of 1 divides each tracked direction by its variance, and 1/2 by its standard deviation.
  Whitener(int columns, float power);

  // Whitens `rows` in place. `scratch` has kMaxRank columns per row. If `updates`, the rows also update the
  // tracked directions, for later calls.
  void apply(const train::ComputeContext& compute, train::Rows rows, int count, train::Rows scratch,
             bool updates);

  std::span<float> state() { return state_; }

 private:
  enum Part { kDirections, kProducts, kCorrections, kParts };

  // Each is [rank][columns]: orthonormal directions, their running products with the covariance, and what is
  // added to a row per unit of its projection on a direction.
  train::Rows part(Part name) {
    return {state_.data() + name * rank_ * columns_, static_cast<std::size_t>(columns_)};
  }
  void update_directions(const kernels::FloatKernels& floats);

  int columns_;
  int rank_;
  float power_;
  std::vector<float> state_;
};

}  // namespace kinglet::quantize
