// Armv8.0 has no byte dot product. `smull` and `smlal` multiply half a vector, two rows by four columns, into
// 16-bit lanes, so each width adds as many products there as fit before it widens them.
#include "kernels/neon/floats.h"
#include "kernels/neon/multiply.h"

namespace kinglet::kernels {
namespace neon {
namespace {

// A lane for each weight of a quarter's quad.
struct Products {
  int16x8_t low;
  int16x8_t high;
};

KINGLET_INLINE int8x16_t broadcast(const std::int8_t* quad) {
  return vreinterpretq_s8_s32(vdupq_n_s32(four_bytes(quad)));
}

KINGLET_INLINE Products products_of(int8x16_t weights, int8x16_t inputs) {
  return {vmull_s8(vget_low_s8(weights), vget_low_s8(inputs)), vmull_high_s8(weights, inputs)};
}

KINGLET_INLINE void add_products(Products& sums, int8x16_t weights, int8x16_t inputs) {
  sums = {vmlal_s8(sums.low, vget_low_s8(weights), vget_low_s8(inputs)),
          vmlal_high_s8(sums.high, weights, inputs)};
}

template <class Bits, int kTokens>
struct WideningSums {
  // Four products of 6-bit codes sum to at most 32,004, and two of whole bytes to 32,258.
  static constexpr int kQuads = Bits::kWidth == Width::k6 ? 4 : 2;
  static constexpr int kQuarters = kTokens == 1 ? 4 : 2 * kTokens + kQuads <= 10 ? 2 : 1;

  int32x4_t sums[kTokens][kQuarters][2] = {};  // two lanes for each row

  [[gnu::always_inline]] void add(const std::uint8_t* units, const std::int8_t* inputs, std::size_t stride) {
    KINGLET_UNROLL
    for (int first = 0; first < 4; first += kQuads) {
      KINGLET_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        const std::int8_t* input = inputs + token * stride;
        KINGLET_UNROLL
        for (int quarter = 0; quarter < kQuarters; ++quarter) {
          const std::uint8_t* codes = units + quarter * kVectorBytes;
          Products products = products_of(Bits::read(codes, first), broadcast(input + first * kUnitColumns));
          KINGLET_UNROLL
          for (int quad = first + 1; quad < first + kQuads; ++quad)
            add_products(products, Bits::read(codes, quad), broadcast(input + quad * kUnitColumns));
          sums[token][quarter][0] = vpadalq_s16(sums[token][quarter][0], products.low);
          sums[token][quarter][1] = vpadalq_s16(sums[token][quarter][1], products.high);
        }
      }
    }
  }

  int32x4_t total(int token, int quarter) const {
    return vpaddq_s32(sums[token][quarter][0], sums[token][quarter][1]);
  }
};

// Sixteen products of 4-bit codes sum to at most 30,480, so a group is widened only once.
template <int kTokens>
struct WideningSums<Bits4, kTokens> {
  static constexpr int kQuarters = kTokens == 1 ? 4 : kTokens <= 3 ? 2 : 1;

  Products sums[kTokens][kQuarters] = {};
  int32x4_t totals[kTokens][kQuarters] = {};

  [[gnu::always_inline]] void add(const std::uint8_t* units, const std::int8_t* inputs, std::size_t stride) {
    KINGLET_UNROLL
    for (int quad = 0; quad < 4; ++quad) {
      KINGLET_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        const int8x16_t input = broadcast(inputs + token * stride + quad * kUnitColumns);
        KINGLET_UNROLL
        for (int quarter = 0; quarter < kQuarters; ++quarter)
          add_products(sums[token][quarter], Bits4::read(units + quarter * kVectorBytes, quad), input);
      }
    }
  }

  [[gnu::always_inline]] void end_group(int quarter, int32x4_t steps) {
    KINGLET_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      Products& group = sums[token][quarter];
      totals[token][quarter] =
          vmlaq_s32(totals[token][quarter], vpaddlq_s16(vpaddq_s16(group.low, group.high)), steps);
      group.low = group.high = vdupq_n_s16(0);
    }
  }

  int32x4_t total(int token, int quarter) const { return totals[token][quarter]; }
};

struct Plain {
  static constexpr int kPromptTokens = 4;
  static constexpr int kBlockInputs = 4;

  template <class Bits, int kTokens>
  using Sums = WideningSums<Bits, kTokens>;

  static int8x16_t arrange(const int8x16_t (&quads)[4], int i) { return quads[i]; }
};

}  // namespace
}  // namespace neon

const Kernels kNeon = {
    .name = "neon",
    .floats = &neon::kFloats,
    .multiply_4 = neon::multiply<neon::Plain, neon::Bits4>,
    .multiply_6 = neon::multiply<neon::Plain, neon::Bits6>,
    .multiply_8 = neon::multiply<neon::Plain, neon::Bits8>,
    .pair_up = nullptr,
    .multiply_keys = neon::multiply_block<neon::Plain>,
    .multiply_values = neon::multiply_block<neon::Plain>,
};

}  // namespace kinglet::kernels
