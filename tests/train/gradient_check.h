// Finite-difference check of a training task's gradient.
#pragma once

#include <cmath>

#include "train/gradient_task.h"

namespace kinglet::testing {

// For the weights in [first, end), on the first batch: the loss's central difference along their gradient,
// divided by that gradient's norm. A correct gradient gives 1.
inline double finite_difference_ratio(train::GradientTask& task, const std::vector<float>& weights,
                                      std::size_t first, std::size_t end, double step) {
  std::vector<float> gradient;
  const auto loss_at = [&](const std::vector<float>& point) {
    train::Cursor cursor;
    gradient.assign(point.size(), 0);
    return task.compute_gradient(cursor, point, gradient, [](double) {}).loss;
  };
  loss_at(weights);
  double norm = 0;
  for (std::size_t i = first; i < end; ++i) norm = std::hypot(norm, gradient[i]);
  std::vector<float> up = weights;
  std::vector<float> down = weights;
  for (std::size_t i = first; i < end; ++i) {
    up[i] += static_cast<float>(step * gradient[i] / norm);
    down[i] -= static_cast<float>(step * gradient[i] / norm);
  }
  return (loss_at(up) - loss_at(down)) / (2 * step) / norm;
}

}  // namespace kinglet::testing
