// Adam with a constant learning rate, gradient clipping and a running average of the weights. The average
// replaces learning-rate decay and needs no planned end: training can stop or resume after any step.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kinglet::train {

// Polynomial-decay averaging: the newest weights' share, such that step t counts in proportion to about t^7.
constexpr float averaging_weight(float step) { return 8 / (7 + step); }

struct Adam {
  explicit Adam(std::vector<float> initial);

  // Fails on a gradient that is not finite, and then changes nothing.
  void update(std::span<const float> gradient, float rate);

  int steps = 0;
  std::vector<float> weights;
  std::vector<float> average;
  std::vector<float> momentum;
  std::vector<float> variance;
};

}  // namespace kinglet::train
