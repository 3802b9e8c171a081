#include "speculative/pass_costs.h"

#include <algorithm>
#include <cmath>
#include <string_view>

namespace kinglet::speculative {
namespace {

// Standard deviations, all of logarithms.
constexpr double kNoise = 0.08;           // of one pass's time
constexpr double kDrift = 0.03;           // of all times, from one pass to the next
constexpr double kSharedPrior = 0.05;     // the prior on the cost that all draft tokens share
constexpr double kOwnPrior = 0.04;        // the prior on each one's own cost
constexpr double kCostDrift = 0.002;      // of each one's cost, from one pass to the next
constexpr double kMaxInnovation = 2;      // in standard deviations: a longer pass was interrupted
constexpr double kDiffuseVariance = 100;  // a variance: no prior knowledge

// After a long prompt or a pause, the time of all passes may jump. This many outliers in a row signal that.
constexpr int kOutliersPerJump = 4;
constexpr int kMaxPlainInterval = 128;

}  // namespace

PassCosts::PassCosts(const kernels::Kernels& path) {
  const std::string_view name = path.name;
  double row_cost = 0.07;  // with an instruction for dot products
  if (name == "avx2" || name == "neon") row_cost = 0.18;
  if (name == "reference") row_cost = 0.9;
  covariance_[0][0] = kDiffuseVariance;
  for (int row = 1; row < kMaxRows; ++row) {
    state_[row] = std::log((1 + row * row_cost) / (1 + (row - 1) * row_cost));
    std::fill(covariance_[row].begin() + 1, covariance_[row].end(), kSharedPrior * kSharedPrior);
    covariance_[row][row] += kOwnPrior * kOwnPrior;
  }
}

// Periodically makes all draft tokens too expensive, to force a plain pass as a baseline for the others.
CostByDraftTokens PassCosts::costs() const {
  const std::lock_guard lock(mutex_);
  CostByDraftTokens costs = {1};
  double sum = 0;
  if (since_plain_ >= plain_interval_) sum = 100;
  for (int row = 1; row < kMaxRows; ++row) {
    sum += state_[row];
    costs[row] = std::max(std::exp(sum), costs[row - 1] + 0.01);  // no draft token is free
  }
  return costs;
}

double PassCosts::observe(int draft_tokens, double seconds) {
  if (is_frozen_) return 0;
  const std::lock_guard lock(mutex_);
  std::array<double, kMaxRows> cross_covariance{};  // each state's covariance with this pass's time
  double innovation = std::log(std::max(seconds, 1e-9));
  for (int row = 0; row <= draft_tokens; ++row) innovation -= state_[row];
  const int side = std::abs(innovation) < 4 * kNoise ? 0 : (innovation > 0 ? 1 : -1);
  // Noise only slows a pass down, so a fast plain pass means that draft tokens cost more than estimated.
  const bool underestimated = draft_tokens == 0 && since_plain_ > 0 && innovation < -2 * kNoise;
  if (underestimated) covariance_[1][1] += innovation * innovation / 4;
  if (draft_tokens == 0)
    plain_interval_ = underestimated ? kMinPlainInterval : std::min(3 * plain_interval_, kMaxPlainInterval);
  since_plain_ = draft_tokens > 0 ? since_plain_ + 1 : 0;
  outliers_ = side * outliers_ > 0 ? outliers_ + side : side;
  covariance_[0][0] +=
      std::abs(outliers_) >= kOutliersPerJump && draft_tokens == 0 ? kDiffuseVariance : kDrift * kDrift;
  if (std::abs(outliers_) >= kOutliersPerJump && draft_tokens > 0) since_plain_ = plain_interval_;
  for (int row = 1; row < kMaxRows; ++row) covariance_[row][row] += kCostDrift * kCostDrift;

  double variance = kNoise * kNoise;
  for (int row = 0; row < kMaxRows; ++row) {
    for (int column = 0; column <= draft_tokens; ++column) cross_covariance[row] += covariance_[row][column];
    if (row <= draft_tokens) variance += cross_covariance[row];
  }
  const double limit = kMaxInnovation * std::sqrt(variance);
  for (int row = 0; row < kMaxRows; ++row) {
    state_[row] += cross_covariance[row] / variance * std::clamp(innovation, -limit, limit);
    for (int column = 0; column < kMaxRows; ++column)
      covariance_[row][column] -= cross_covariance[row] * cross_covariance[column] / variance;
  }
  return std::exp(state_[0]);
}

}  // namespace kinglet::speculative
