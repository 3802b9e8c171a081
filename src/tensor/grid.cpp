#include "tensor/grid.h"

#include <xsimd/xsimd.hpp>

#include <cmath>
#include <tuple>

#include "tensor/quant_types.h"

namespace kinglet::tensor {
namespace {

using kernels::BitWidth;
using kernels::kGroupColumns;
using Floats = xsimd::batch<float>;

constexpr float kTiny = 1e-30F;

int max_code(BitWidth bits) { return (1 << static_cast<int>(bits)) - 1; }

}  // namespace

Grid Grid::of(BitWidth bits, float scale, std::uint8_t group_byte) {
  if (!is_grouped(bits)) return {scale, traits_of(bits).low, traits_of(bits).high};
  const int zero = group_byte >> step_bits(bits);
  return {scale * static_cast<float>(group_byte & largest_step(bits)), -zero, max_code(bits) - zero};
}

float Grid::error(const float* weights, const float* importance, int count) const {
  const Floats inverse(1 / step);
  Floats sum(0.0F);
  for (int i = 0; i < count; i += Floats::size) {
    const Floats exact = Floats::load_unaligned(weights + i) * inverse;
    const Floats clamped =
        xsimd::min(xsimd::max(exact, Floats(static_cast<float>(low))), Floats(static_cast<float>(high)));
    const Floats residual = clamped + Floats(kRoundingMagic) - Floats(kRoundingMagic) - exact;
    sum += residual * residual * Floats::load_unaligned(importance + i);
  }
  float lanes[Floats::size];
  sum.store_unaligned(lanes);
  float total = 0;
  for (const float lane : lanes) total += lane;
  return total * step * step;
}

GridSearch::GridSearch(BitWidth bits, std::span<const float> importance)
    : bits_(bits),
      importance_(importance),
      ranges_(importance.size() / kGroupColumns),
      group_bytes_(ranges_.size()),
      trial_bytes_(ranges_.size()) {}

GroupCandidates::GroupCandidates(BitWidth bits, float scale, Range range) {
  const int top = max_code(bits);
  const int steps = largest_step(bits);
  const auto clamp_to_int = [](float value, int low, int high) {
    return static_cast<int>(std::max(static_cast<float>(low), std::min(value, static_cast<float>(high))));
  };
  const int covering =
      clamp_to_int((range.high - range.low) / static_cast<float>(top) / scale, 0, steps - 1) + 1;
  for (int step = std::max(covering - 2, 1); step <= std::min(covering + 1, steps); ++step) {
    const float size = scale * static_cast<float>(step);
    const int max_level = std::min(127 / step, top);  // (code - zero) * step must fit a byte
    const int centered = clamp_to_int(static_cast<float>(top) / 2 - (range.high + range.low) / 2 / size,
                                      top - max_level, max_level - 1);
    for (int zero = centered; zero <= centered + 1; ++zero)
      bytes[count++] = static_cast<std::uint8_t>(zero << step_bits(bits) | step);
  }
}

GridSearch::Fit GridSearch::search(const float* row) {
  for (std::size_t group = 0; group < ranges_.size(); ++group) {
    Range range;
    for (const float weight : std::span(row + group * kGroupColumns, kGroupColumns)) range.include(weight);
    ranges_[group] = range;
  }
  return is_grouped(bits_) ? search_groups(row) : search_ungrouped(row);
}

GridSearch::Fit GridSearch::search_ungrouped(const float* row) const {
  float largest = kTiny;
  for (const Range& range : ranges_) largest = std::max({largest, range.high, -range.low});
  const float covering = largest / static_cast<float>(Grid::of(bits_, 1, 0).high);
  Fit best{};
  for (int trial = 0; trial < 16; ++trial) {
    const float scale = covering * (1 - static_cast<float>(trial) * traits_of(bits_).clip_step);
    const float error =
        Grid::of(bits_, scale, 0).error(row, importance_.data(), static_cast<int>(importance_.size()));
    if (trial == 0 || error < best.error) best = {scale, error};
  }
  return best;
}

// The row's scale decides which steps its groups can have, so it is searched too.
GridSearch::Fit GridSearch::search_groups(const float* row) {
  const auto top = static_cast<float>(max_code(bits_));
  const auto steps = static_cast<float>(largest_step(bits_));
  const float max_level = std::round(2 * 127 / steps) / 2;  // about how many of the largest steps fit a byte
  float widest = kTiny;
  for (const Range& range : ranges_)
    widest =
        std::max({widest, (range.high - range.low) / top, range.high / max_level, -range.low / max_level});
  Fit best{};
  for (const float shrink : {1.0F, 0.94F, 0.88F}) {
    Fit trial = {widest / steps * shrink, 0};
    for (std::size_t group = 0; group < ranges_.size(); ++group)
      trial.error += search_group(row, group, trial.scale);
    if (shrink == 1 || trial.error < best.error) {
      best = trial;
      group_bytes_.swap(trial_bytes_);
    }
  }
  return best;
}

float GridSearch::search_group(const float* row, std::size_t group, float scale) {
  const GroupCandidates choices(bits_, scale, ranges_[group]);
  const std::size_t first = group * kGroupColumns;
  float min_error = 0;
  for (int choice = 0; choice < choices.count; ++choice) {
    const float error =
        Grid::of(bits_, scale, choices.bytes[choice]).error(row + first, &importance_[first], kGroupColumns);
    if (choice == 0 || error < min_error)
      std::tie(min_error, trial_bytes_[group]) = std::pair(error, choices.bytes[choice]);
  }
  return min_error;
}

}  // namespace kinglet::tensor
