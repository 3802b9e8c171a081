// Adam at a constant rate, with a running average of the weights. The average does what a decaying rate
// would, but needs no end to be known: training can stop, or go on, after any step.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kinglet::train {

// For a running average of weights, in which a step counts as its number to the seventh power.
constexpr float share_in_average(float step) { return 8 / (7 + step); }

struct Optimizer {
  explicit Optimizer(std::vector<float> start);

  // Refuses a gradient that is not finite, and then changes nothing.
  void update(std::span<const float> gradient, float rate);

  int steps = 0;
  std::vector<float> weights;
  std::vector<float> average;
  std::vector<float> momentum;
  std::vector<float> variance;
};

}  // namespace kinglet::train
