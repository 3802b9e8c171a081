// Seeded normal floats, and the relative error between two vectors.
#pragma once

#include <cmath>
#include <random>
#include <span>
#include <vector>

namespace kinglet::testing {

inline std::vector<float> normal_floats(std::size_t count, unsigned seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// The L2 norm of the difference, divided by that of `expected`.
inline double relative_error(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0;
  double length = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double delta = actual[i] - expected[i];
    difference += delta * delta;
    length += double{expected[i]} * expected[i];
  }
  return std::sqrt(difference / length);
}

}  // namespace kinglet::testing
