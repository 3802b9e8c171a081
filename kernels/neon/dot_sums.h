// A tile on `sdot`, which multiplies a quarter's quad by any one quad of a vector of inputs.
#pragma once

#include "kernels/neon/widths.h"

namespace kinglet::kernels::neon {
namespace {

KINGLET_INLINE int32x4_t add_dot(int32x4_t sum, int8x16_t weights, int8x16_t inputs, int lane) {
  if (lane == 0) return vdotq_laneq_s32(sum, weights, inputs, 0);
  if (lane == 1) return vdotq_laneq_s32(sum, weights, inputs, 1);
  if (lane == 2) return vdotq_laneq_s32(sum, weights, inputs, 2);
  return vdotq_laneq_s32(sum, weights, inputs, 3);
}

// kPaired reads a lone token that the i8mm path has spread over two rows.
template <class Bits, int kTokens, bool kPaired = false>
struct DotSums {
  static constexpr int kQuarterSums = kGrouped<Bits> ? 2 * kTokens : kTokens;
  static constexpr int kQuarters = kQuarterSums <= 4 ? 4 : kQuarterSums <= 8 ? 2 : 1;

  int32x4_t sums[kTokens][kQuarters] = {};
  int32x4_t totals[kTokens][kQuarters] = {};

  [[gnu::always_inline]] void add(const std::uint8_t* units, const std::int8_t* inputs, std::size_t stride) {
    KINGLET_UNROLL
    for (int quad = 0; quad < 4; ++quad) {
      KINGLET_UNROLL
      for (int quarter = 0; quarter < kQuarters; ++quarter) {
        const int8x16_t weights = Bits::read(units + quarter * kVectorBytes, quad);
        KINGLET_UNROLL
        for (int token = 0; token < kTokens; ++token) {
          const int8x16_t input = load(inputs + (kPaired ? quad % 2 : token) * stride);
          sums[token][quarter] = add_dot(sums[token][quarter], weights, input, kPaired ? quad / 2 : quad);
        }
      }
    }
  }

  [[gnu::always_inline]] void end_group(int quarter, int32x4_t steps) {
    KINGLET_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      totals[token][quarter] = vmlaq_s32(totals[token][quarter], sums[token][quarter], steps);
      sums[token][quarter] = vdupq_n_s32(0);
    }
  }

  int32x4_t total(int token, int quarter) const { return (kGrouped<Bits> ? totals : sums)[token][quarter]; }
};

}  // namespace
}  // namespace kinglet::kernels::neon
