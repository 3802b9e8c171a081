#include "draft/pass_costs.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

namespace kinglet::draft {
namespace {

// Standard deviations, all of logarithms.
constexpr double kNoise = 0.08;         // of one pass's time
constexpr double kDrift = 0.03;         // of all times, from one pass to the next
constexpr double kSharedDoubt = 0.05;   // at first, of what all guesses add
constexpr double kOwnDoubt = 0.04;      // and of what each does
constexpr double kForgetting = 0.002;   // of what each adds, from one pass to the next
constexpr double kLargestSurprise = 2;  // in deviations: a longer pass was interrupted

}  // namespace

PassCosts::PassCosts(const kernels::Kernels& path) {
  const std::string_view name = path.name;
  const bool has_dot_product = name == "avx512" || name == "dotprod" || name == "i8mm";
  for (int row = 1; row < kMostRows; ++row) {
    state_[row] = has_dot_product ? 0.06 : 0.14;
    std::fill(covariance_[row].begin() + 1, covariance_[row].end(), kSharedDoubt * kSharedDoubt);
    covariance_[row][row] += kOwnDoubt * kOwnDoubt;
  }
}

CostByGuesses PassCosts::costs() const {
  const std::lock_guard lock(mutex_);
  CostByGuesses costs = {1};
  double sum = 0;
  for (int row = 1; row < kMostRows; ++row) {
    sum += state_[row];
    costs[row] = std::max(std::exp(sum), costs[row - 1] + 0.01);  // no guess is free
  }
  return costs;
}

double PassCosts::observe(int guesses, double seconds) {
  if (is_frozen_) return 0;
  const std::lock_guard lock(mutex_);
  std::array<double, kMostRows> links{};  // each state's covariance with this pass's time
  double surprise = std::log(std::max(seconds, 1e-9));
  for (int row = 0; row <= guesses; ++row) surprise -= state_[row];
  // After a long prompt or a pause, all passes may take another time.
  const bool jumped = !std::exchange(has_begun_, true) || std::abs(surprise) > 0.7;
  covariance_[0][0] += jumped ? 100 : kDrift * kDrift;
  for (int row = 1; row < kMostRows; ++row) covariance_[row][row] += kForgetting * kForgetting;

  double variance = kNoise * kNoise;
  for (int row = 0; row < kMostRows; ++row) {
    for (int column = 0; column <= guesses; ++column) links[row] += covariance_[row][column];
    if (row <= guesses) variance += links[row];
  }
  const double most = kLargestSurprise * std::sqrt(variance);
  for (int row = 0; row < kMostRows; ++row) {
    state_[row] += links[row] / variance * std::clamp(surprise, -most, most);
    for (int column = 0; column < kMostRows; ++column)
      covariance_[row][column] -= links[row] * links[column] / variance;
  }
  return std::exp(state_[0]);
}

}  // namespace kinglet::draft
