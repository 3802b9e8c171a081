// Quantization grids, and the search for the scale, steps and zero points with the least weighted error.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/layout.h"

namespace kinglet::tensor {

constexpr float kRoundingMagic = 12582912;  // adding and subtracting 1.5 * 2^23 rounds to the nearest integer

// The values step * (low, low + 1, ... high).
struct Grid {
  float step;
  int low;
  int high;

  // The grid of a row with this scale. `group_byte` is used only at bit widths that have groups.
  static Grid of(kernels::BitWidth bits, float scale, std::uint8_t group_byte);

  int nearest(float weight) const {
    return static_cast<int>(
        std::clamp(weight * (1 / step), static_cast<float>(low), static_cast<float>(high)) + kRoundingMagic -
        kRoundingMagic);
  }

  // The stored code for a level, as kernels/layout.h defines it. Only 8-bit codes are signed.
  std::uint8_t code(int level) const { return static_cast<std::uint8_t>(low == -127 ? level : level - low); }

  // The sum of squared quantization errors, each times its importance. `count` is whole groups.
  float error(const float* weights, const float* importance, int count) const;
};

// The range of a group's weights, extended to include zero.
struct Range {
  float low = 0;
  float high = 0;

  void include(float weight) { *this = {std::min(low, weight), std::max(high, weight)}; }
};

// The group bytes (step and zero point) that are worth trying, in a row with this scale.
struct GroupCandidates {
  static constexpr int kMax = 8;

  GroupCandidates(kernels::BitWidth bits, float scale, Range range);

  std::array<std::uint8_t, kMax> bytes{};
  int count = 0;
};

// Finds a row's grid: tries a few scales, steps and zero points, and keeps those with the least error.
class GridSearch {
 public:
  // `importance` has one value for each padded column, and must outlive this.
  GridSearch(kernels::BitWidth bits, std::span<const float> importance);

  struct Fit {
    float scale;
    float error;
  };

  Fit search(const float* row);
  std::span<const std::uint8_t> group_bytes() const { return group_bytes_; }  // of the last row

 private:
  Fit search_ungrouped(const float* row) const;
  Fit search_groups(const float* row);
  float search_group(const float* row, std::size_t group, float scale);

  kernels::BitWidth bits_;
  std::span<const float> importance_;
  std::vector<Range> ranges_;  // by group
  std::vector<std::uint8_t> group_bytes_;
  std::vector<std::uint8_t> trial_bytes_;
};

}  // namespace kinglet::tensor
