#include "speculative/pass_costs.h"

#include <algorithm>
#include <cmath>
#include <string_view>

namespace kinglet::speculative {
namespace {

// Standard deviations, all of logarithms.
constexpr double kNoise = 0.08;         // of one pass's time
constexpr double kDrift = 0.03;         // of all times, from one pass to the next
constexpr double kSharedDoubt = 0.05;   // the prior on the cost that all draft tokens share
constexpr double kOwnDoubt = 0.04;      // the prior on each one's own cost
constexpr double kForgetting = 0.002;   // of each one's cost, from one pass to the next
constexpr double kLargestSurprise = 2;  // in standard deviations: a longer pass was interrupted
constexpr double kNoIdea = 100;         // a variance: no prior knowledge

// After a long prompt or a pause, the time of all passes may jump. This many outliers in a row signal that.
constexpr int kSurprisesInAJump = 4;
constexpr int kMaxPatience = 128;

}  // namespace

PassCosts::PassCosts(const kernels::Kernels& path) {
  const std::string_view name = path.name;
  double row_cost = 0.07;  // with an instruction for dot products
  if (name == "avx2" || name == "neon") row_cost = 0.18;
  if (name == "reference") row_cost = 0.9;
  covariance_[0][0] = kNoIdea;
  for (int row = 1; row < kMaxRows; ++row) {
    state_[row] = std::log((1 + row * row_cost) / (1 + (row - 1) * row_cost));
    std::fill(covariance_[row].begin() + 1, covariance_[row].end(), kSharedDoubt * kSharedDoubt);
    covariance_[row][row] += kOwnDoubt * kOwnDoubt;
  }
}

// Periodically makes all draft tokens too expensive, to force a plain pass as a baseline for the others.
CostByDraftTokens PassCosts::costs() const {
  const std::lock_guard lock(mutex_);
  CostByDraftTokens costs = {1};
  double sum = 0;
  if (since_plain_ >= patience_) sum = 100;
  for (int row = 1; row < kMaxRows; ++row) {
    sum += state_[row];
    costs[row] = std::max(std::exp(sum), costs[row - 1] + 0.01);  // no draft token is free
  }
  return costs;
}

double PassCosts::observe(int guesses, double seconds) {
  if (is_frozen_) return 0;
  const std::lock_guard lock(mutex_);
  std::array<double, kMaxRows> links{};  // each state's covariance with this pass's time
  double surprise = std::log(std::max(seconds, 1e-9));
  for (int row = 0; row <= guesses; ++row) surprise -= state_[row];
  const int side = std::abs(surprise) < 4 * kNoise ? 0 : (surprise > 0 ? 1 : -1);
  // Noise only slows a pass down, so a fast plain pass means that draft tokens cost more than estimated.
  const bool was_hopeful = guesses == 0 && since_plain_ > 0 && surprise < -2 * kNoise;
  if (was_hopeful) covariance_[1][1] += surprise * surprise / 4;
  if (guesses == 0) patience_ = was_hopeful ? kMinPatience : std::min(3 * patience_, kMaxPatience);
  since_plain_ = guesses > 0 ? since_plain_ + 1 : 0;
  surprises_ = side * surprises_ > 0 ? surprises_ + side : side;
  covariance_[0][0] += std::abs(surprises_) >= kSurprisesInAJump && guesses == 0 ? kNoIdea : kDrift * kDrift;
  if (std::abs(surprises_) >= kSurprisesInAJump && guesses > 0) since_plain_ = patience_;
  for (int row = 1; row < kMaxRows; ++row) covariance_[row][row] += kForgetting * kForgetting;

  double variance = kNoise * kNoise;
  for (int row = 0; row < kMaxRows; ++row) {
    for (int column = 0; column <= guesses; ++column) links[row] += covariance_[row][column];
    if (row <= guesses) variance += links[row];
  }
  const double most = kLargestSurprise * std::sqrt(variance);
  for (int row = 0; row < kMaxRows; ++row) {
    state_[row] += links[row] / variance * std::clamp(surprise, -most, most);
    for (int column = 0; column < kMaxRows; ++column)
      covariance_[row][column] -= links[row] * links[column] / variance;
  }
  return std::exp(state_[0]);
}

}  // namespace kinglet::speculative
