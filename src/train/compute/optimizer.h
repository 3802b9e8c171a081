// Adam with a constant learning rate, gradient clipping and a running average of the weights. The average
// replaces learning-rate decay and needs no planned end: training can stop or resume after any step.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kinglet::train {

// Polynomial-decay averaging: the newest weights' share, such that step t counts in proportion to about t^7.
constexpr float averaging_weight(float step) { return 8 / (7 + step); }

struct OptimizerState {
  std::vector<float> weights;
  std::vector<float> average;
  std::vector<float> momentum;
  std::vector<float> variance;
};

// Steps count from 1. Returns false, and changes nothing, if the gradient is not finite.
bool adam_update(OptimizerState& state, std::span<const float> gradient, float rate, int step_number);

}  // namespace kinglet::train
