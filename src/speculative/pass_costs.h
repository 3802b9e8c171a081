// Estimates the cost of a forward pass of a few rows on this device, relative to a pass of one row. A Kalman
// filter learns it from the passes that decoding runs anyway, and separates each extra row's cost from drift
// in the overall speed.
#pragma once

#include <array>
#include <mutex>

#include "base/fair_mutex.h"
#include "kernels/kernels.h"

namespace kinglet::speculative {

constexpr int kMaxRows = kernels::kStreamedTokens;  // one more, and a pass costs far more
constexpr int kMaxDraftTokens = kMaxRows - 1;

using CostByDraftTokens = std::array<double, kMaxRows>;  // [0] is 1

// Thread-safe.
class PassCosts {
 public:
  explicit PassCosts(const kernels::Kernels& path);

  CostByDraftTokens costs() const;
  // Records a pass's time. Returns the seconds that it would have taken with no draft tokens.
  double observe(int draft_tokens, double seconds);
  // For tests, which must not depend on the clock: costs stay as they are, and observe() returns 0.
  void freeze() { is_frozen_ = true; }

 private:
  static constexpr int kMinPlainInterval = 3;

  mutable FairMutex mutex_;
  // The filter's state, as logarithms: one row's seconds, and then the factor that each draft token adds.
  std::array<double, kMaxRows> state_{};
  std::array<std::array<double, kMaxRows>, kMaxRows> covariance_{};
  int outliers_ = 0;  // consecutive passes that were too slow or, if negative, too fast
  int since_plain_ = 0;
  int plain_interval_ = kMinPlainInterval;  // passes with drafts before a plain one is forced
  bool is_frozen_ = false;
};

}  // namespace kinglet::speculative
