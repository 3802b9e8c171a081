// Unpacks the weights of each bit width into NEON vectors. A unit is four vectors, one for each quarter of
// the panel's rows. A quad is four columns, and a slice is four quads: as many inputs as one vector holds.
//
// This folder's headers are compiled under three sets of flags. Their unnamed namespaces keep the copies
// apart.
#pragma once

#include <arm_neon.h>

#include "kernels/lookahead.h"
#include "kernels/neon/in_order.h"

namespace kinglet::kernels::neon {
namespace {

constexpr int kVectorBytes = 16;
constexpr int kQuarterRows = 4;
constexpr int kPanelQuarters = kPanelRows / kQuarterRows;
constexpr int kSliceColumns = 16;

[[gnu::always_inline]] inline int8x16_t load(const void* address) {
  return vld1q_s8(static_cast<const std::int8_t*>(address));
}

[[gnu::always_inline]] inline int8x16_t masked(int8x16_t bytes, std::int8_t mask) {
  return vandq_s8(bytes, vdupq_n_s8(mask));
}

template <int kBits>
[[gnu::always_inline]] inline int8x16_t shifted_down(int8x16_t bytes) {
  return vreinterpretq_s8_u8(vshrq_n_u8(vreinterpretq_u8_s8(bytes), kBits));
}

[[gnu::always_inline]] inline int8x16_t nibbles(int8x16_t bytes, bool high) {
  return high ? shifted_down<4>(bytes) : masked(bytes, 15);
}

// `read` returns one quad's codes, given the address of a quarter in the first unit of a chunk. A chunk is a
// group at the bit widths that have groups, and otherwise a slice.

struct Bits2 {
  static constexpr BitWidth kWidth = BitWidth::k2;

  // The codes are doubled.
  static int8x16_t read(const std::uint8_t* quarter, int quad) {
    const int8x16_t bytes = load(quarter);
    if (quad < 2) return masked(quad == 0 ? vaddq_s8(bytes, bytes) : shifted_down<1>(bytes), 6);
    return masked(quad == 2 ? shifted_down<3>(bytes) : shifted_down<5>(bytes), 6);
  }
};

struct Bits4 {
  static constexpr BitWidth kWidth = BitWidth::k4;

  static int8x16_t read(const std::uint8_t* quarter, int quad) {
    return nibbles(load(quarter + quad / 2 * kUnitBytes), quad % 2 == 1);
  }
};

struct Bits5 {
  static constexpr BitWidth kWidth = BitWidth::k5;

  [[gnu::always_inline]] static int8x16_t read(const std::uint8_t* quarter, int quad) {
    if (quad < 5) return masked(load(quarter + quad * kUnitBytes), 31);
    const int8x16_t low = quad < 7 ? load(quarter + (quad - 2) * kUnitBytes)
                                   : vsriq_n_s8(vshlq_n_s8(load(quarter + 3 * kUnitBytes), 2),
                                                vshlq_n_s8(load(quarter + 4 * kUnitBytes), 2), 1);
    return shifted_down<3>(vsriq_n_s8(load(quarter + (quad - 5) * kUnitBytes), low, 3));
  }
};

struct Bits6 {
  static constexpr BitWidth kWidth = BitWidth::k6;

  static int8x16_t read(const std::uint8_t* quarter, int quad) {
    if (quad < 3) return masked(load(quarter + quad * kUnitBytes), 63);
    const int8x16_t last_two = vsriq_n_s8(load(quarter + kUnitBytes), load(quarter + 2 * kUnitBytes), 2);
    return shifted_down<2>(vsriq_n_s8(load(quarter), last_two, 2));
  }
};

struct Bits8 {
  static constexpr BitWidth kWidth = BitWidth::k8;

  static int8x16_t read(const std::uint8_t* quarter, int quad) { return load(quarter + quad * kUnitBytes); }
};

// Reads `kQuads` quads of a chunk, for a tile's quarters.
template <class Bits, int kQuads, int kQuarters>
[[gnu::always_inline]] inline void read_quads(const std::uint8_t* units, int first,
                                              int8x16_t (&out)[kQuads][kQuarters]) {
  KINGLET_UNROLL
  for (int i = 0; i < kQuads * kQuarters; ++i)
    out[i / kQuarters][i % kQuarters] =
        Bits::read(units + i % kQuarters * kVectorBytes, first + i / kQuarters);
  if constexpr (Bits::kWidth != BitWidth::k8) {
    KINGLET_UNROLL
    for (int i = 0; i < kQuads * kQuarters; ++i) pin(out[i / kQuarters][i % kQuarters]);
  }
}

// Whole int8 weights in scratch, already in the order that the path multiplies.
struct Unpacked : Bits8 {};

template <class Bits>
constexpr bool kGrouped = is_grouped(Bits::kWidth);

template <class Bits>
constexpr int kChunkSlices = kGrouped<Bits> ? kGroupColumns / kSliceColumns : 1;

template <class Bits>
constexpr std::size_t kChunkBytes = code_bytes(Bits::kWidth, kChunkSlices<Bits>* kSliceColumns);

template <class Bits>
constexpr bool kIsPacked = !__is_same(Bits, Unpacked);

template <class Bits>
[[gnu::always_inline]] inline const std::uint8_t* units_at(const std::uint8_t* panel, int all_columns,
                                                           int column) {
  return panel + codes_offset(Bits::kWidth, all_columns) + code_bytes(Bits::kWidth, column);
}

[[gnu::always_inline]] inline const std::uint8_t* group_bytes_at(const std::uint8_t* panel, int column) {
  return panel + kRowScaleBytes + column / kPairColumns * kPairBytes;
}

template <class Bits>
[[gnu::always_inline]] inline int8x16_t zeros_of(int8x16_t group_bytes) {
  return shifted_down<step_bits(Bits::kWidth)>(group_bytes);
}

template <class Bits>
[[gnu::always_inline]] inline int8x16_t steps_of(int8x16_t group_bytes) {
  return masked(group_bytes, largest_step(Bits::kWidth));
}

// A group's step for each row of a quarter. Loads of group bytes may run a little into the codes.
template <class Bits>
[[gnu::always_inline]] inline int32x4_t group_steps(const std::uint8_t* pair, int group, int quarter,
                                                    int16x8_t zero) {
  const int16x8_t both = vreinterpretq_s16_s8(load(pair + quarter / 2 * kVectorBytes + group));
  const int16x8_t steps = vandq_s16(both, vdupq_n_s16(largest_step(Bits::kWidth)));
  return vreinterpretq_s32_s16(quarter % 2 == 0 ? vzip1q_s16(steps, zero) : vzip2q_s16(steps, zero));
}

// Expands whole pairs of groups of one panel to int8, laid out as 8-bit weights are, except that
// Path::arrange may reorder each quarter's slice. It prefetches four times for each group.
template <class Path, class Bits>
[[gnu::noinline]] void unpack(const std::uint8_t* units, const std::uint8_t* group_bytes, int columns,
                              std::uint8_t* out, Lookahead& shared_lookahead) {
  Lookahead lookahead = shared_lookahead;
  constexpr int kGroupSlices = kGroupColumns / kSliceColumns;
  for (int group = 0; group < columns / kGroupColumns; ++group) {
    KINGLET_UNROLL
    for (int quarter = 0; quarter < kPanelQuarters; ++quarter) {
      lookahead.fetch<Cache::kL2, 1>();
      int8x16_t bytes = vdupq_n_s8(0);
      if constexpr (kGrouped<Bits>) {
        const int8x16_t pair =
            load(group_bytes + group / 2 * kPairBytes + group % 2 + quarter * 2 * kQuarterRows);
        bytes = vqtbl1q_s8(pair, uint8x16_t{0, 0, 0, 0, 2, 2, 2, 2, 4, 4, 4, 4, 6, 6, 6, 6});
      }
      KINGLET_UNROLL
      for (int slice = 0; slice < kGroupSlices; ++slice) {
        int8x16_t quads[4];
        KINGLET_UNROLL
        for (int quad = 0; quad < 4; ++quad) {
          quads[quad] =
              Bits::read(units + slice / kChunkSlices<Bits> * kChunkBytes<Bits> + quarter * kVectorBytes,
                         slice % kChunkSlices<Bits> * 4 + quad);
          if constexpr (kGrouped<Bits>) {
            quads[quad] = vmulq_s8(vsubq_s8(quads[quad], zeros_of<Bits>(bytes)), steps_of<Bits>(bytes));
          } else if constexpr (zero_point(Bits::kWidth) != 0) {
            quads[quad] = vsubq_s8(quads[quad], vdupq_n_s8(zero_point(Bits::kWidth)));
          }
        }
        KINGLET_UNROLL
        for (int i = 0; i < 4; ++i) {
          uint8x16_t weights = vreinterpretq_u8_s8(Path::arrange(quads, i));
          pin(weights);  // or Clang interleaves with `st2`, which takes no offset
          vst1q_u8(out + slice * kChunkBytes<Unpacked> + i * kUnitBytes + quarter * kVectorBytes, weights);
        }
      }
    }
    units += code_bytes(Bits::kWidth, kGroupColumns);
    out += kGroupSlices * kChunkBytes<Unpacked>;
  }
  shared_lookahead.next = lookahead.next;
}

}  // namespace
}  // namespace kinglet::kernels::neon
