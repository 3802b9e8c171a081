// Integer matmul for AVX-512 with VNNI. `dpbusd` multiplies unsigned by signed bytes, so weights are made
// unsigned by an offset, and offset * the inputs' sum is subtracted again. A unit is one vector.
#include <immintrin.h>

#include "kernels/avx512/floats.h"
#include "kernels/prefetch.h"
#include "kernels/unroll.h"

namespace kinglet::kernels {
namespace {

constexpr int kTileTokens = 6;      // by four panels: 24 of the 32 registers
constexpr int kBlockColumns = 576;  // four unpacked panels of these stay in L1
static_assert(kBlockColumns * kTaskPanels * kPanelRows <= kScratchBytes);

[[gnu::always_inline]] inline __m512i load(const void* address) { return _mm512_loadu_si512(address); }
[[gnu::always_inline]] inline __m512i broadcast(const void* address) {
  return _mm512_set1_epi32(four_bytes(address));
}
[[gnu::always_inline]] inline __m512i masked(__m512i bytes, int mask) {
  return _mm512_and_si512(bytes, _mm512_set1_epi8(static_cast<char>(mask)));
}
[[gnu::always_inline]] inline __m512i to_unsigned(__m512i bytes) {
  return _mm512_xor_si512(bytes, _mm512_set1_epi8(-128));
}

// With the intrinsic, GCC copies each sum to another register and back.
[[gnu::always_inline]] inline void add_dot(__m512i& sum, __m512i unsigned_bytes, __m512i signed_bytes) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
}

[[gnu::always_inline]] inline __m512i or_masked(__m512i bytes, __m512i more, char mask) {
  constexpr int kFirstOrSecondAndThird = 0xF8;
  return _mm512_ternarylogic_epi32(bytes, more, _mm512_set1_epi8(mask), kFirstOrSecondAndThird);
}

// For bit widths without groups, read() unpacks 16 columns into four vectors of unsigned bytes.
struct Bits6 {
  static constexpr BitWidth kWidth = BitWidth::k6;
  static constexpr int kOffset = kZeroOf6;
  static constexpr int kBytes = 3 * kUnitBytes;

  static void read(const std::uint8_t* units, __m512i (&out)[4]) {
    const __m512i bytes[3] = {load(units), load(units + kUnitBytes), load(units + 2 * kUnitBytes)};
    out[3] = masked(_mm512_srli_epi16(bytes[0], 2), 0x30);
    out[3] = or_masked(out[3], _mm512_srli_epi16(bytes[1], 4), 0x0C);
    out[3] = or_masked(out[3], _mm512_srli_epi16(bytes[2], 6), 0x03);
    KINGLET_UNROLL
    for (int i = 0; i < 3; ++i) out[i] = masked(bytes[i], 63);
  }
};

struct Bits8 {
  static constexpr BitWidth kWidth = BitWidth::k8;
  static constexpr int kOffset = 128;
  static constexpr int kBytes = 4 * kUnitBytes;

  static void read(const std::uint8_t* units, __m512i (&out)[4]) {
    KINGLET_UNROLL
    for (int i = 0; i < 4; ++i) out[i] = to_unsigned(load(units + i * kUnitBytes));
  }
};

// For bit widths with groups, read() unpacks the codes of one group.
struct Bits4 {
  static constexpr BitWidth kWidth = BitWidth::k4;
  static constexpr int kOffset = 128;

  static void read(const std::uint8_t* units, __m512i (&out)[8]) {
    KINGLET_UNROLL
    for (int quad = 0; quad < 8; ++quad) {
      const __m512i unit = load(units + quad / 2 * kUnitBytes);
      out[quad] = masked(quad % 2 == 0 ? unit : _mm512_srli_epi16(unit, 4), 15);
    }
  }
};

struct Bits5 {
  static constexpr BitWidth kWidth = BitWidth::k5;
  static constexpr int kOffset = 128;

  static void read(const std::uint8_t* units, __m512i (&out)[8]) {
    KINGLET_UNROLL
    for (int unit = 0; unit < 5; ++unit) out[unit] = load(units + unit * kUnitBytes);
    KINGLET_UNROLL
    for (int unit = 0; unit < 3; ++unit) out[5 + unit] = masked(_mm512_srli_epi16(out[unit], 3), 28);
    out[5] = or_masked(out[5], _mm512_srli_epi16(out[3], 6), 3);
    out[6] = or_masked(out[6], _mm512_srli_epi16(out[4], 6), 3);
    out[7] = or_masked(or_masked(out[7], _mm512_srli_epi16(out[3], 4), 2), _mm512_srli_epi16(out[4], 5), 1);
    KINGLET_UNROLL
    for (int unit = 0; unit < 5; ++unit) out[unit] = masked(out[unit], 31);
  }
};

// A pair's two group bytes, taken apart, in the two halves of each row's lane.
template <class Bits>
struct Groups {
  __m512i steps;
  __m512i offsets;  // zero * step

  Groups(const std::uint8_t* panel, int pair) {
    const __m512i bytes = _mm512_cvtepu8_epi16(
        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(panel + kRowScaleBytes + pair * kPairBytes)));
    steps = _mm512_and_si512(bytes, _mm512_set1_epi16(largest_step(Bits::kWidth)));
    offsets = _mm512_mullo_epi16(steps, _mm512_srli_epi16(bytes, step_bits(Bits::kWidth)));
  }

  // Broadcasts one group's byte of `both` to all four bytes of each row's lane.
  static __m512i spread(__m512i both, int group) {
    const __m512i lane_starts = _mm512_set4_epi32(0x0C0C0C0C, 0x08080808, 0x04040404, 0);
    return _mm512_shuffle_epi8(both,
                               _mm512_add_epi8(lane_starts, _mm512_set1_epi8(static_cast<char>(2 * group))));
  }

  // code * step is at most 225, so a 16-bit multiply does two bytes at once.
  void read_scaled(const std::uint8_t* units, int group, __m512i (&out)[8]) const {
    const __m512i group_steps = _mm512_srli_epi16(spread(steps, group), 8);
    Bits::read(units, out);
    KINGLET_UNROLL
    for (__m512i& quad : out) quad = _mm512_mullo_epi16(quad, group_steps);
  }
};

// Decoding: a few interleaved panels times all the tokens, read in their packed form.

// A group's sum fits 16 bits once its codes are centered on 8. So a pair's two sums share a lane, and one
// `dpwssd` applies both steps. A second corrects for the true zero points.
template <int kPanels, int kTokens>
void add_pair(Bits4 /*width*/, const InterleavedPanels<kPanels>& panels, int column,
              const Activations& inputs, __m512i (&totals)[kPanels][kTokens]) {
  const std::size_t codes = codes_offset(BitWidth::k4, inputs.columns) + column / 8 * kUnitBytes;
  __m512i sums[kPanels][kTokens] = {};
  KINGLET_UNROLL
  for (int step = 0; step < 8; ++step) {
    const int unit = step ^ 4;  // the second group first, since it moves to the upper halves
    __m512i low[kPanels];
    __m512i high[kPanels];
    KINGLET_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      interleaved_stream(panels.data[panel] + codes + step * kUnitBytes);
      const __m512i both = load(panels.data[panel] + codes + unit * kUnitBytes);
      low[panel] = masked(both, 15);
      high[panel] = masked(_mm512_srli_epi16(both, 4), 15);
    }
    KINGLET_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const std::int8_t* values = inputs.values + token * inputs.stride + column + 8 * unit;
      const __m512i input[2] = {broadcast(values), broadcast(values + kUnitColumns)};
      KINGLET_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        if (step == 4) sums[panel][token] = _mm512_slli_epi32(sums[panel][token], 16);
        add_dot(sums[panel][token], low[panel], input[0]);
        add_dot(sums[panel][token], high[panel], input[1]);
      }
    }
  }
  // The lower sum is kept positive until the last, so that it borrows nothing from the upper.
  const __m512i bias = _mm512_set1_epi32(0x8000);
  const int groups = inputs.columns / kGroupColumns;
  KINGLET_UNROLL
  for (int panel = 0; panel < kPanels; ++panel) {
    const Groups<Bits4> pair(panels.data[panel], column / kPairColumns);
    const __m512i offsets = _mm512_sub_epi16(_mm512_slli_epi16(pair.steps, 3), pair.offsets);
    KINGLET_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const __m512i group_sums = broadcast(inputs.group_sums + token * groups + column / kGroupColumns);
      const __m512i centering = _mm512_sub_epi16(bias, _mm512_slli_epi16(group_sums, 3));
      const __m512i centered = _mm512_xor_si512(_mm512_add_epi32(sums[panel][token], centering), bias);
      totals[panel][token] = _mm512_dpwssd_epi32(
          _mm512_dpwssd_epi32(totals[panel][token], centered, pair.steps), group_sums, offsets);
    }
  }
}

// Sums of 5-bit codes are too large for that, so the codes are multiplied by their steps first.
template <int kPanels, int kTokens>
void add_pair(Bits5 /*width*/, const InterleavedPanels<kPanels>& panels, int column,
              const Activations& inputs, __m512i (&totals)[kPanels][kTokens]) {
  constexpr std::size_t kGroupBytes = code_bytes(BitWidth::k5, kGroupColumns);
  const std::size_t codes = codes_offset(BitWidth::k5, inputs.columns) + code_bytes(BitWidth::k5, column);
  const std::int16_t* const group_sums = inputs.group_sums + column / kGroupColumns;
  KINGLET_UNROLL
  for (int panel = 0; panel < kPanels; ++panel) {
    const Groups<Bits5> groups(panels.data[panel], column / kPairColumns);
    KINGLET_UNROLL
    for (int group = 0; group < 2; ++group) {
      const std::uint8_t* units = panels.data[panel] + codes + group * kGroupBytes;
      interleaved_stream(units, kGroupBytes);
      __m512i weights[8];
      groups.read_scaled(units, group, weights);
      const std::int8_t* const values = opaque(inputs.values + column + group * kGroupColumns);
      KINGLET_UNROLL
      for (int quad = 0; quad < 8; ++quad) {
        KINGLET_UNROLL
        for (int token = 0; token < kTokens; ++token)
          add_dot(totals[panel][token], weights[quad],
                  broadcast(values + token * inputs.stride + quad * kUnitColumns));
      }
    }
    const __m512i minus_offsets = _mm512_sub_epi16(_mm512_setzero_si512(), groups.offsets);
    KINGLET_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      totals[panel][token] = _mm512_dpwssd_epi32(
          totals[panel][token], broadcast(group_sums + token * (inputs.columns / kGroupColumns)),
          minus_offsets);
    }
  }
}

template <int kPanels, int kTokens, class Bits>
void add_pair(Bits /*width*/, const InterleavedPanels<kPanels>& panels, int column, const Activations& inputs,
              __m512i (&totals)[kPanels][kTokens]) {
  for (int first = column; first < column + kPairColumns; first += 16) {
    KINGLET_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      const std::uint8_t* units = panels.data[panel] + kRowScaleBytes + first / 16 * Bits::kBytes;
      interleaved_stream(units, Bits::kBytes);
      __m512i weights[4];
      Bits::read(units, weights);
      KINGLET_UNROLL
      for (int i = 0; i < 4 * kTokens; ++i) {
        add_dot(totals[panel][i / 4], weights[i % 4],
                broadcast(inputs.values + i / 4 * inputs.stride + first + i % 4 * kUnitColumns));
      }
    }
  }
}

// The arguments are copies, so that the compiler knows that no store changes them.
template <class Bits, int kTokens>
[[gnu::flatten]] void multiply_streamed(const Panels weights, const Activations inputs, std::int32_t* out) {
  constexpr int kPanels = kTokens <= 4 ? 4 : 2;
  for (int first = 0; first < weights.count; first += kPanels) {
    const InterleavedPanels<kPanels> panels = interleave_panels<kPanels>(Bits::kWidth, weights, first);
    __m512i totals[kPanels][kTokens] = {};
    for (int column = 0; column < weights.columns; column += kPairColumns)
      add_pair(Bits{}, panels, column, inputs, totals);
    KINGLET_UNROLL
    for (int i = 0; i < kPanels * kTokens; ++i) {
      const int token = i / kPanels;
      const __m512i offset =
          _mm512_set1_epi32(is_grouped(Bits::kWidth) ? 0 : Bits::kOffset * inputs.sums[token]);
      _mm512_storeu_si512(out + (token * weights.count + panels.index[i % kPanels]) * kPanelRows,
                          _mm512_sub_epi32(totals[i % kPanels][token], offset));
    }
  }
}

// Prefill: unpack a block of columns once, then run a plain integer GEMM over it.

// `out` gets a vector for each four columns, `panels` vectors apart.
template <class Bits>
  requires(is_grouped(Bits::kWidth))
void unpack(Bits /*width*/, const std::uint8_t* panel, int all_columns, int first, int columns, int panels,
            __m512i* out) {
  const std::uint8_t* units =
      panel + codes_offset(Bits::kWidth, all_columns) + code_bytes(Bits::kWidth, first);
  for (int pair = first / kPairColumns; pair < (first + columns) / kPairColumns; ++pair) {
    const Groups<Bits> groups(panel, pair);
    const __m512i both_bases = _mm512_sub_epi16(_mm512_set1_epi16(Bits::kOffset), groups.offsets);
    KINGLET_UNROLL
    for (int group = 0; group < 2; ++group, units += code_bytes(Bits::kWidth, kGroupColumns)) {
      const __m512i bases = Groups<Bits>::spread(both_bases, group);
      __m512i weights[8];
      groups.read_scaled(units, group, weights);
      KINGLET_UNROLL
      for (int quad = 0; quad < 8; ++quad, out += panels) *out = _mm512_add_epi8(weights[quad], bases);
    }
  }
}

template <class Bits>
void unpack(Bits /*width*/, const std::uint8_t* panel, int /*all_columns*/, int first, int columns,
            int panels, __m512i* out) {
  const std::uint8_t* units = panel + kRowScaleBytes + first / 16 * Bits::kBytes;
  for (int column = 0; column < columns; column += 16, units += Bits::kBytes) {
    __m512i weights[4];
    Bits::read(units, weights);
    KINGLET_UNROLL
    for (int quad = 0; quad < 4; ++quad, out += panels) *out = weights[quad];
  }
}

enum class Source : std::uint8_t { kUnpacked, kKeys, kValues };

struct Tile {
  const void* weights;
  int columns;
  const std::int8_t* inputs;
  std::size_t input_stride;
  const std::int32_t* input_sums;  // null: accumulate into `out`
  int offset;
  std::int32_t* out;
  std::size_t out_stride;
};

template <Source kSource, int kPanels, int kTokens>
void multiply_tile(const Tile& tile) {
  __m512i sums[kTokens * kPanels] = {};
  const auto out = [&](int i) { return tile.out + i / kPanels * tile.out_stride + i % kPanels * kPanelRows; };
  if constexpr (kSource != Source::kValues) {
    KINGLET_UNROLL
    for (int i = 0; i < kTokens * kPanels; ++i) {
      sums[i] = tile.input_sums == nullptr ? load(out(i))
                                           : _mm512_set1_epi32(-tile.offset * tile.input_sums[i / kPanels]);
    }
  }
  constexpr bool kUnpacked = kSource == Source::kUnpacked;
  const std::size_t panel_stride = kUnpacked ? kUnitBytes : tile.columns * kPanelRows;
  const auto* units = static_cast<const std::uint8_t*>(tile.weights);
  const std::int8_t* inputs = tile.inputs;
  const std::size_t stride = tile.input_stride;
  const std::int8_t* const end = inputs + tile.columns;
  const std::uint8_t* ahead = units;
  do {
    __m512i weights[kPanels];
    KINGLET_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      if constexpr (!kUnpacked) stream(ahead + panel * kUnitBytes);
      weights[panel] = load(units + panel * panel_stride);
      if constexpr (kSource == Source::kKeys) weights[panel] = to_unsigned(weights[panel]);
    }
    KINGLET_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const __m512i input = broadcast(inputs + token * stride);
      KINGLET_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        if constexpr (kSource == Source::kValues) {
          add_dot(sums[token * kPanels + panel], input, weights[panel]);
        } else {
          add_dot(sums[token * kPanels + panel], weights[panel], input);
        }
      }
    }
    units += kUnpacked ? kPanels * kUnitBytes : kUnitBytes;
    ahead += kPanels * kUnitBytes;
    inputs += kUnitColumns;
  } while (inputs != end);
  KINGLET_UNROLL
  for (int i = 0; i < kTokens * kPanels; ++i) _mm512_storeu_si512(out(i), sums[i]);
}

template <class Bits>
void multiply(const Panels& weights, const Activations& inputs, std::int32_t* out, void* scratch) {
  const int rows = weights.count * kPanelRows;
  if (inputs.tokens <= kStreamedTokens) {
    with_constant<kStreamedTokens>(
        inputs.tokens, [&]<int kTokens>() { multiply_streamed<Bits, kTokens>(weights, inputs, out); });
    return;
  }
  const int block = block_size(weights.columns, kBlockColumns, kPairColumns);
  NextPanels ahead =
      next_panels(weights, (weights.columns + block - 1) / block * (inputs.tokens / kTileTokens));
  auto* unpacked = static_cast<__m512i*>(scratch);
  for (int column = 0; column < weights.columns; column += block) {
    const int columns = smaller(block, weights.columns - column);
    for (int panel = 0; panel < weights.count; ++panel) {
      unpack(Bits{}, weights.data + panel * weights.stride, weights.columns, column, columns, weights.count,
             unpacked + panel);
    }
    with_constant<kTaskPanels>(weights.count, [&]<int kPanels>() {
      for_tiles<kTileTokens>(inputs.tokens, [&]<int kTokens>(int token) {
        fetch_share(ahead);
        multiply_tile<Source::kUnpacked, kPanels, kTokens>(
            {unpacked, columns, inputs.values + token * inputs.stride + column, inputs.stride,
             column == 0 ? inputs.sums + token : nullptr, Bits::kOffset, out + token * rows,
             static_cast<std::size_t>(rows)});
      });
    });
  }
}

template <Source kSource>
void multiply_block(const BlockProduct& product) {
  const auto columns = static_cast<std::size_t>(product.columns);
  const std::size_t rows = static_cast<std::size_t>(product.panels) * kPanelRows;
  for_tiles<2>(product.panels / 2, [&]<int kPanelPairs>(int pair) {
    const int row = 2 * pair * kPanelRows;
    for_tiles<kTileTokens>(product.count, [&]<int kTokens>(int input) {
      multiply_tile<kSource, 2 * kPanelPairs, kTokens>(
          {product.block + row * columns, product.columns, product.inputs + input * columns, columns,
           kSource == Source::kKeys ? product.input_sums + input : nullptr, Bits8::kOffset,
           product.out + input * rows + row, rows});
    });
  });
}

}  // namespace

const Kernels kAvx512 = {
    .name = "avx512",
    .floats = &avx512::kFloats,
    .multiply_4 = multiply<Bits4>,
    .multiply_5 = multiply<Bits5>,
    .multiply_6 = multiply<Bits6>,
    .multiply_8 = multiply<Bits8>,
    .interleaves = true,
    .pair_up = nullptr,
    .multiply_keys = multiply_block<Source::kKeys>,
    .multiply_values = multiply_block<Source::kValues>,
};

}  // namespace kinglet::kernels
