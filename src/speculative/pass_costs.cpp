#include "speculative/pass_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>

namespace kinglet::speculative {
namespace {

// Standard deviations, all of logarithms.
constexpr double kNoise = 0.08;           // of one pass's time
constexpr double kDrift = 0.03;           // of all times, from one pass to the next
constexpr double kSharedPrior = 0.05;     // the prior on the cost that all draft tokens share
constexpr double kOwnPrior = 0.04;        // the prior on each one's own cost
constexpr double kChainPrior = 0.08;      // the prior on a branch's cost
constexpr double kCostDrift = 0.002;      // of each one's cost, from one pass to the next
constexpr double kMaxInnovation = 2;      // in standard deviations: a longer pass was interrupted
constexpr double kDiffuseVariance = 100;  // a variance: no prior knowledge

// After a long prompt or a pause, the time of all passes may jump. This many outliers in a row signal that.
constexpr int kOutliersPerJump = 4;
constexpr int kMaxPlainInterval = 128;
constexpr int kChainInterval = 31;

}  // namespace

PassCosts::PassCosts(const kernels::Kernels& path, bool is_recurrent) {
  const std::string_view name = path.name;
  double row_cost = 0.07;                  // with an instruction for dot products
  if (name == "avxvnni") row_cost = 0.14;  // the same, at half the width of "avx512"
  if (name == "avx2" || name == "neon") row_cost = 0.18;
  if (name == "reference") row_cost = 0.9;
  covariance_[0][0] = kDiffuseVariance;
  state_[kChain] =
      is_recurrent ? 0.1 : 0.02;  // a recurrent state is recomputed from the root for each branch
  covariance_[kChain][kChain] = kChainPrior * kChainPrior;
  for (int row = 1; row < kMaxRows; ++row) {
    state_[row] = std::log((1 + row * row_cost) / (1 + (row - 1) * row_cost));
    std::fill_n(covariance_[row].begin() + 1, kMaxDraftTokens, kSharedPrior * kSharedPrior);
    covariance_[row][row] += kOwnPrior * kOwnPrior;
  }
}

CostModel PassCosts::costs() const {
  const std::lock_guard lock(mutex_);
  CostModel costs = {{1},
                     state_[kChain],
                     since_plain_ >= plain_interval_,
                     since_chain_ >= kChainInterval ? std::min(last_rows_ + 1, kMaxRows) : 0};
  double sum = 0;
  for (int row = 1; row < kMaxRows; ++row) {
    sum += state_[row];
    costs.by_rows[row] = std::max(std::exp(sum), costs.by_rows[row - 1] + 0.01);  // no draft token is free
  }
  return costs;
}

double PassCosts::observe(PassShape shape, int replies, double seconds) {
  if (is_frozen_) return 0;
  const std::lock_guard lock(mutex_);
  const bool has_drafts = shape.rows > replies;
  if (has_drafts) {
    since_chain_ = since_chain_ >= kChainInterval ? 0 : since_chain_ + 1;
    last_rows_ = shape.rows;
  }
  Vector observation{};
  std::fill_n(observation.begin(), shape.rows, 1);
  const auto observed = [&](const Vector& vector) {
    return std::inner_product(vector.begin(), vector.end(), observation.begin(), 0.0);
  };
  const double chain_factor = 1 + state_[kChain] * (shape.chains - 1);
  const double innovation = std::log(std::max(seconds, 1e-9) / chain_factor) - observed(state_);
  observation[kChain] = (shape.chains - 1) / chain_factor;  // linearized, as in an extended Kalman filter
  const int side = std::abs(innovation) < 4 * kNoise ? 0 : (innovation > 0 ? 1 : -1);
  // Noise only slows a pass down, so a fast plain pass means that draft tokens cost more than estimated.
  const bool underestimated = !has_drafts && since_plain_ > 0 && innovation < -2 * kNoise;
  if (underestimated && shape.rows < kMaxRows)
    covariance_[shape.rows][shape.rows] += innovation * innovation / 4;
  if (!has_drafts)
    plain_interval_ = underestimated ? kMinPlainInterval : std::min(3 * plain_interval_, kMaxPlainInterval);
  since_plain_ = has_drafts ? since_plain_ + 1 : 0;
  outliers_ = side * outliers_ > 0 ? outliers_ + side : side;
  const bool has_jumped = std::abs(outliers_) >= kOutliersPerJump;
  covariance_[0][0] += has_jumped && !has_drafts ? kDiffuseVariance : kDrift * kDrift;
  if (has_jumped && has_drafts) since_plain_ = plain_interval_;
  for (int row = 1; row <= kChain; ++row) covariance_[row][row] += kCostDrift * kCostDrift;

  Vector cross_covariance{};  // each state's covariance with this pass's time
  std::ranges::transform(covariance_, cross_covariance.begin(), observed);
  const double variance = kNoise * kNoise + observed(cross_covariance);
  const double limit = kMaxInnovation * std::sqrt(variance);
  for (int row = 0; row <= kChain; ++row) {
    state_[row] += cross_covariance[row] / variance * std::clamp(innovation, -limit, limit);
    for (int column = 0; column <= kChain; ++column)
      covariance_[row][column] -= cross_covariance[row] * cross_covariance[column] / variance;
  }
  state_[kChain] = std::max(state_[kChain], 0.0);
  return std::exp(state_[0]);
}

}  // namespace kinglet::speculative
