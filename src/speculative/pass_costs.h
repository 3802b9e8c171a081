// What a pass of a few rows costs on this device, in passes of one row. It is learnt from the passes that
// replies make anyway, by a Kalman filter that tells the cost of each further row from the clock's drift.
#pragma once

#include <array>
#include <mutex>

#include "base/fair_mutex.h"
#include "kernels/kernels.h"

namespace kinglet::speculative {

constexpr int kMaxRows = kernels::kStreamedTokens;  // one more, and a pass costs far more
constexpr int kMaxDraftTokens = kMaxRows - 1;

using CostByDraftTokens = std::array<double, kMaxRows>;  // [0] is 1

// Any thread may use it.
class PassCosts {
 public:
  explicit PassCosts(const kernels::Kernels& path);

  CostByDraftTokens costs() const;
  // Returns the seconds that the pass would have taken with no guess.
  double observe(int guesses, double seconds);
  // For tests, which must not depend on the clock: costs stay as they are, and observe() returns 0.
  void freeze() { is_frozen_ = true; }

 private:
  static constexpr int kMinPatience = 3;

  mutable FairMutex mutex_;
  // Logarithms: of one row's seconds, and then of the factor that each guess adds.
  std::array<double, kMaxRows> state_{};
  std::array<std::array<double, kMaxRows>, kMaxRows> covariance_{};
  int surprises_ = 0;  // on end, and all too long or, if negative, too short
  int since_plain_ = 0;
  int patience_ = kMinPatience;  // for that many passes
  bool is_frozen_ = false;
};

}  // namespace kinglet::speculative
