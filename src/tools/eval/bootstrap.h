// Percentile bootstrap: 95% confidence intervals, by resampling cases with replacement.
#pragma once

#include <cstddef>
#include <span>

#include "base/function_ref.h"

namespace kinglet::eval {

struct Interval {
  double value = 0;
  double low = 0;  // NaN if the statistic of some resample is not finite
  double high = 0;
};

// `statistic` gets the indices of a resample of `count` cases. The resamples depend on `count` alone.
Interval bootstrap(std::size_t count, FunctionRef<double(std::span<const std::size_t> cases)> statistic);

// Paired bootstrap: a case is in a resample with both of its values, or with neither.
Interval mean_of(std::span<const double> values);
Interval difference_of(std::span<const double> own, std::span<const double> other);  // of the means
Interval ratio_of(std::span<const double> own, std::span<const double> other);

}  // namespace kinglet::eval
