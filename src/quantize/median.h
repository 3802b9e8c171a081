// The median, as the typical size of values that have outliers.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace kinglet::quantize {

// The upper one, for an even count. There must be a value.
inline double median_of(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
  return sorted[sorted.size() / 2];
}

}  // namespace kinglet::quantize
