// A few directions hold most of a layer's inputs and gradients, and would cap the rate at which all others
// can learn. This follows those directions and flattens them, as Povey et al.'s online natural gradient does.
#pragma once

#include <vector>

#include "train/compute/compute_context.h"

namespace kinglet::quantize {

class Whitener {
 public:
  static constexpr int kMaxRank = 32;

  // With a `power` of 1, each followed direction is divided by its variance, and with 1/2 by its deviation.
  Whitener(int columns, float power);

  // `scratch` has kMaxRank columns for each row. It learns from the rows, for later calls, if `learns`.
  void apply(const train::ComputeContext& compute, train::Rows rows, int count, train::Rows scratch,
             bool learns);

  std::span<float> state() { return state_; }

 private:
  enum Part { kDirections, kProducts, kLosses, kParts };

  // [rank][columns]: orthonormal directions, their running products with the covariance, and what a row loses
  // for each unit of its part in a direction.
  train::Rows part(Part name) {
    return {state_.data() + name * rank_ * columns_, static_cast<std::size_t>(columns_)};
  }
  void find_directions(const kernels::FloatKernels& floats);

  int columns_;
  int rank_;
  float power_;
  std::vector<float> state_;
};

}  // namespace kinglet::quantize
