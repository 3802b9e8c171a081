// How sure a measure is, by drawing its cases with replacement.
#pragma once

#include <cstddef>
#include <span>

#include "base/function_ref.h"

namespace kinglet::eval {

struct Interval {
  double value = 0;
  double low = 0;  // 95%; NaN if some draw has no value
  double high = 0;
};

// `measure` is given the numbers of some of `count` cases. The draws depend on `count` alone.
Interval bootstrap(std::size_t count, FunctionRef<double(std::span<const std::size_t> cases)> measure);

// These pair their lists: a case is in a draw with both of its values, or with neither.
Interval mean_of(std::span<const double> values);
Interval difference_of(std::span<const double> own, std::span<const double> other);  // of the means
Interval ratio_of(std::span<const double> own, std::span<const double> other);

}  // namespace kinglet::eval
