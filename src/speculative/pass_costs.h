// Estimates the cost of a forward pass of a few rows on this device, relative to a pass of one row. A Kalman
// filter learns it from the passes that decoding runs anyway, and separates the cost of each extra row and
// chain from drift in the overall speed.
#pragma once

#include <array>
#include <mutex>

#include "base/fair_mutex.h"
#include "graph/modules.h"

namespace kinglet::speculative {

constexpr int kMaxRows = 8;  // of a pass with drafts. Beyond about this, a pass is compute-bound.
constexpr int kMaxDraftTokens = kMaxRows - 1;
static_assert(kMaxRows <= graph::RecurrentState::kMaxKeptRows);

struct PassShape {
  int rows = 1;
  // Ops with state run once for each chain: for each reply, and for each further branch of its tree.
  int chains = 1;
};

struct CostModel {
  double of(PassShape shape) const { return by_rows[shape.rows - 1] * (1 + per_chain * (shape.chains - 1)); }

  std::array<double, kMaxRows> by_rows{};  // [0] is 1
  double per_chain = 0;
  // Passes that all have one shape would not show what each part costs. So now and then the next must have no
  // draft tokens, or no branches.
  bool needs_plain_pass = false;
  int chain_rows = 0;  // above 0: no branches, and this many rows, one more than lately
};

// Thread-safe.
class PassCosts {
 public:
  PassCosts(const kernels::Kernels& path, bool is_recurrent);

  CostModel costs() const;
  // Records a pass's time. Returns the seconds that a pass of one row would have taken.
  double observe(PassShape shape, int replies, double seconds);
  // For tests, which must not depend on the clock: costs stay as they are, and observe() returns 0.
  void freeze() { is_frozen_ = true; }

 private:
  static constexpr int kMinPlainInterval = 3;
  static constexpr int kChain = kMaxRows;
  using Vector = std::array<double, kChain + 1>;

  mutable FairMutex mutex_;
  // The filter's state: the logarithms of one row's seconds and of each further row's factor, then per_chain.
  Vector state_{};
  std::array<Vector, kChain + 1> covariance_{};
  int outliers_ = 0;  // consecutive passes that were too slow or, if negative, too fast
  int since_plain_ = 0;
  int plain_interval_ = kMinPlainInterval;  // passes with drafts before a plain one is forced
  int since_chain_ = 0;                     // passes with drafts
  int last_rows_ = 0;                       // of the last of those
  bool is_frozen_ = false;
};

}  // namespace kinglet::speculative
