#include "tensor/rounding.h"

#include <xsimd/xsimd.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "tensor/panel_writer.h"

namespace kinglet::tensor {
namespace {

using kernels::kGroupColumns;
using Floats = xsimd::batch<float>;

constexpr float kRounder = 12582912;  // adding and subtracting 1.5 * 2^23 rounds to the nearest integer
constexpr float kTiny = 1e-30F;

// The values step * (low, low + 1, ... high).
struct Grid {
  float step;
  int low;
  int high;

  int nearest(float weight) const {
    return static_cast<int>(
        std::clamp(weight * (1 / step), static_cast<float>(low), static_cast<float>(high)) + kRounder -
        kRounder);
  }

  float error(const float* weights, const float* importance, int count) const {
    const Floats inverse(1 / step);
    Floats sum(0.0F);
    for (int i = 0; i < count; i += Floats::size) {
      const Floats exact = Floats::load_unaligned(weights + i) * inverse;
      const Floats inside =
          xsimd::min(xsimd::max(exact, Floats(static_cast<float>(low))), Floats(static_cast<float>(high)));
      const Floats miss = inside + Floats(kRounder) - Floats(kRounder) - exact;
      sum += miss * miss * Floats::load_unaligned(importance + i);
    }
    float lanes[Floats::size];
    sum.store_unaligned(lanes);
    float total = 0;
    for (const float lane : lanes) total += lane;
    return total * step * step;
  }
};

class RowRounder {
 public:
  RowRounder(Width width, const std::vector<float>& importance)
      : width_(width),
        importance_(importance.data()),
        columns_(static_cast<int>(importance.size())),
        codes_(columns_),
        ranges_(columns_ / kGroupColumns),
        group_bytes_(ranges_.size()),
        trial_(ranges_.size()) {}

  void write(const float* weights, int row, std::uint8_t* panel) {
    for (std::size_t group = 0; group < ranges_.size(); ++group) {
      Range range{0, 0};
      for (const float weight : std::span(weights + group * kGroupColumns, kGroupColumns)) {
        range = {std::min(range.low, weight), std::max(range.high, weight)};
      }
      ranges_[group] = range;
    }
    const float scale = width_ == Width::k4 ? round_groups(weights) : round_whole(weights);
    write_row(width_, row, columns_, scale, codes_.data(), group_bytes_.data(), panel);
  }

 private:
  struct Range {
    float low;
    float high;
  };

  float round_whole(const float* weights) {
    float largest = kTiny;
    for (const Range& range : ranges_) largest = std::max({largest, range.high, -range.low});
    const Grid limits = width_ == Width::k6 ? Grid{largest / 31, -32, 31} : Grid{largest / 127, -127, 127};
    Grid best = limits;
    float least = std::numeric_limits<float>::infinity();
    for (int trial = 0; trial < 16; ++trial) {
      Grid grid = limits;
      grid.step *= 1 - static_cast<float>(trial) * (width_ == Width::k6 ? 0.015F : 0.004F);
      const float error = grid.error(weights, importance_, columns_);
      if (error < least) std::tie(least, best) = std::pair(error, grid);
    }
    const int zero = width_ == Width::k6 ? kernels::kZeroOf6 : 0;
    for (int i = 0; i < columns_; ++i) codes_[i] = static_cast<std::uint8_t>(best.nearest(weights[i]) + zero);
    return best.step;
  }

  // The row's scale decides which steps its groups can have, so it is searched too.
  float round_groups(const float* weights) {
    float widest = kTiny;
    for (const Range& range : ranges_)
      widest = std::max({widest, (range.high - range.low) / 15, range.high / 8.5F, -range.low / 8.5F});
    float best = widest / 15;
    float least = std::numeric_limits<float>::infinity();
    for (const float share : {1.0F, 0.94F, 0.88F}) {
      const float scale = widest / 15 * share;
      float error = 0;
      for (std::size_t group = 0; group < ranges_.size(); ++group)
        error += search_group(weights, group, scale);
      if (error < least) {
        std::tie(least, best) = std::pair(error, scale);
        group_bytes_.swap(trial_);
      }
    }
    for (std::size_t group = 0; group < ranges_.size(); ++group) {
      const int zero = group_bytes_[group] >> 4;
      const Grid grid{best * static_cast<float>(std::max(group_bytes_[group] & 15, 1)), -zero, 15 - zero};
      for (std::size_t i = group * kGroupColumns; i < (group + 1) * kGroupColumns; ++i) {
        codes_[i] = static_cast<std::uint8_t>(grid.nearest(weights[i]) + zero);
      }
    }
    return best;
  }

  float search_group(const float* weights, std::size_t group, float scale) {
    const Range range = ranges_[group];
    const int covering = std::clamp(static_cast<int>((range.high - range.low) / 15 / scale) + 1, 1, 15);
    float least = std::numeric_limits<float>::infinity();
    for (int step = std::max(covering - 2, 1); step <= std::min(covering + 1, 15); ++step) {
      const float size = scale * static_cast<float>(step);
      const int reach = std::min(127 / step, 15);  // (code - zero) * step must fit a byte
      const int centred =
          std::clamp(static_cast<int>(7.5F - (range.high + range.low) / 2 / size), 15 - reach, reach - 1);
      for (int zero = centred; zero <= centred + 1; ++zero) {
        const float error = Grid{size, -zero, 15 - zero}.error(
            weights + group * kGroupColumns, importance_ + group * kGroupColumns, kGroupColumns);
        if (error < least)
          std::tie(least, trial_[group]) = std::pair(error, static_cast<std::uint8_t>(zero << 4 | step));
      }
    }
    return least;
  }

  Width width_;
  const float* importance_;
  int columns_;
  std::vector<std::uint8_t> codes_;
  std::vector<Range> ranges_;
  std::vector<std::uint8_t> group_bytes_;
  std::vector<std::uint8_t> trial_;
};

}  // namespace

InputProfile InputProfile::flat(int columns) {
  const std::vector<float> ones(kernels::round_up(columns, kernels::kPairColumns), 1.0F);
  return {ones, ones};
}

void pack_panel(const kernels::Kernels& path, const Matrix& shape, const InputProfile& input,
                const float* rows, int count, std::uint8_t* panel) {
  std::fill_n(panel, shape.panel_bytes(), std::uint8_t{0});
  const auto columns = static_cast<std::size_t>(shape.columns);
  if (shape.is_float()) {
    auto* out = reinterpret_cast<float*>(panel);
    for (std::size_t column = 0; column < columns; ++column) {
      for (int row = 0; row < count; ++row)
        out[column * kernels::kPanelRows + row] = rows[row * columns + column];
    }
    return;
  }
  std::vector<float> inverse(input.multiplier.size());
  std::ranges::transform(input.multiplier, inverse.begin(), [](float value) { return 1 / value; });
  std::vector<float> rotated(inverse.size());
  RowRounder rounder(shape.width, input.importance);
  for (int row = 0; row < count; ++row) {
    std::fill(std::copy_n(rows + row * columns, columns, rotated.begin()), rotated.end(), 0.0F);
    path.floats->rotate(rotated.data(), inverse.data(), shape.padded_columns(), rotated.data());
    rounder.write(rotated.data(), row, panel);
  }
}

}  // namespace kinglet::tensor
