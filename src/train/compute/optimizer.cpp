#include "train/compute/optimizer.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace kinglet::train {
namespace {

constexpr float kMomentumKept = 0.9F;
constexpr float kVarianceKept = 0.99F;
constexpr float kEpsilon = 1e-8F;
constexpr double kLongestGradient = 1;

}  // namespace

Optimizer::Optimizer(std::vector<float> start)
    : weights(std::move(start)), average(weights), momentum(weights.size()), variance(weights.size()) {}

void Optimizer::update(std::span<const float> gradient, float rate) {
  double squares = 0;
  for (const float slope : gradient) squares += double{slope} * slope;
  if (!std::isfinite(squares))
    fail(ErrorCode::kInvalidArgument, "training diverged at step {}. Lower the learning rate.", steps + 1);
  const auto clip = static_cast<float>(kLongestGradient / std::max(std::sqrt(squares), kLongestGradient));
  const auto step = static_cast<float>(++steps);
  const float stride = rate / (1 - std::pow(kMomentumKept, step));
  const float unbias = 1 / (1 - std::pow(kVarianceKept, step));
  const float share = share_in_average(step);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float slope = gradient[i] * clip;
    momentum[i] += (1 - kMomentumKept) * (slope - momentum[i]);
    variance[i] += (1 - kVarianceKept) * (slope * slope - variance[i]);
    weights[i] -= stride * momentum[i] / (std::sqrt(variance[i] * unbias) + kEpsilon);
    average[i] += share * (weights[i] - average[i]);
  }
}

}  // namespace kinglet::train
