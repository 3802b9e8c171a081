// The values that a row's weights can be rounded to, and the search for the best of them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/layout.h"

namespace kinglet::tensor {

constexpr float kRounder = 12582912;  // adding and subtracting 1.5 * 2^23 rounds to the nearest integer

// The values step * (low, low + 1, ... high).
struct Grid {
  float step;
  int low;
  int high;

  // Of a row with this scale. `group_byte` counts only for a width that has groups.
  static Grid of(kernels::BitWidth width, float scale, std::uint8_t group_byte);

  int nearest(float weight) const {
    return static_cast<int>(
        std::clamp(weight * (1 / step), static_cast<float>(low), static_cast<float>(high)) + kRounder -
        kRounder);
  }

  // As kernels/layout.h has it. Only 8-bit codes are signed.
  std::uint8_t code(int level) const { return static_cast<std::uint8_t>(low == -127 ? level : level - low); }

  // The sum of squared misses, each times its importance. `count` is whole groups.
  float error(const float* weights, const float* importance, int count) const;
};

// Of a group's weights, and of zero.
struct Range {
  float low = 0;
  float high = 0;

  void include(float weight) { *this = {std::min(low, weight), std::max(high, weight)}; }
};

// The group bytes that are worth trying, in a row with this scale.
struct GroupChoices {
  static constexpr int kMax = 8;

  GroupChoices(kernels::BitWidth width, float scale, Range range);

  std::array<std::uint8_t, kMax> bytes{};
  int count = 0;
};

// Tries a few scales, steps and zeros, for the least error.
class GridSearch {
 public:
  // `importance` has one number for each padded column, and must outlive this.
  GridSearch(kernels::BitWidth width, std::span<const float> importance);

  struct Found {
    float scale;
    float error;
  };

  Found search(const float* row);
  std::span<const std::uint8_t> group_bytes() const { return group_bytes_; }  // of the last row

 private:
  Found search_whole(const float* row) const;
  Found search_groups(const float* row);
  float search_group(const float* row, std::size_t group, float scale);

  kernels::BitWidth width_;
  std::span<const float> importance_;
  std::vector<Range> ranges_;  // by group
  std::vector<std::uint8_t> group_bytes_;
  std::vector<std::uint8_t> trial_;
};

}  // namespace kinglet::tensor
