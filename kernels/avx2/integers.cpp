// Integer matmul for AVX2, which has no byte dot product. `maddubs` multiplies unsigned by signed bytes into
// saturating 16-bit sums of two, so each bit width needs its own way to stay inside 16 bits. A unit is two
// vectors, of 8 rows each.
#include <immintrin.h>

#include "kernels/avx2/floats.h"
#include "kernels/prefetch.h"
#include "kernels/unroll.h"

namespace kinglet::kernels {
namespace {

constexpr int kTileTokens = 4;
constexpr int kBlockColumns = 1024;

[[gnu::always_inline]] inline __m256i load(const void* address, int vector = 0) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(address) + vector);
}

[[gnu::always_inline]] inline void store(void* address, int vector, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(address) + vector, value);
}

[[gnu::always_inline]] inline __m256i broadcast(const void* address) {
  return _mm256_set1_epi32(four_bytes(address));
}

// An optimization barrier: integer sums are associative, so compilers would do all the multiplies first and
// spill them.
[[gnu::always_inline]] inline void pin(__m256i& sum) { asm volatile("" : "+x"(sum)); }

[[gnu::always_inline]] inline void add_16(__m256i& sum, __m256i addend) {
  asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(addend));
}

// A few tokens' inputs, from some column on, and their sums for one panel.
struct Tile {
  const std::int8_t* values;
  std::size_t stride;
  std::int32_t* out;
  std::size_t out_stride;
};

[[gnu::always_inline]] inline Tile tile_at(const Panels& weights, const Activations& inputs,
                                           std::int32_t* out, int panel, int token, int column = 0) {
  const std::size_t rows = static_cast<std::size_t>(weights.count) * kPanelRows;
  return {inputs.values + token * inputs.stride + column, inputs.stride,
          out + token * rows + panel * kPanelRows, rows};
}

[[gnu::always_inline]] inline __m256i bits_of(__m256i bytes, int shift, char mask) {
  return _mm256_and_si256(shift == 0 ? bytes : _mm256_srli_epi16(bytes, shift), _mm256_set1_epi8(mask));
}

// One pair of groups of a 4- or 5-bit panel, read in its packed form.
template <BitWidth kWidth>
struct PackedPair {
  const std::uint8_t* group_bytes;
  const std::uint8_t* units;

  __m256i codes(int quad, int half) const {
    if constexpr (kWidth == BitWidth::k4) {
      const std::uint8_t* unit = units + quad / 2 * kUnitBytes;
      if (quad % 2 == 0 && half == 0) interleaved_stream(unit);
      return bits_of(load(unit, half), quad % 2 * 4, 15);
    } else {
      const std::uint8_t* group = units + quad / 8 * code_bytes(kWidth, kGroupColumns);
      const auto extract = [&](int unit, int shift, char mask) {
        return bits_of(load(group + unit * kUnitBytes, half), shift, mask);
      };
      const int quad_in_group = quad % 8;
      if (quad_in_group < 5 && half == 0) interleaved_stream(group + quad_in_group * kUnitBytes);
      if (quad_in_group < 5) return extract(quad_in_group, 0, 31);
      return _mm256_or_si256(extract(quad_in_group - 5, 3, 28),
                             quad_in_group < 7 ? extract(quad_in_group - 2, 6, 3)
                                               : _mm256_or_si256(extract(3, 4, 2), extract(4, 5, 1)));
    }
  }

  // The two groups' bytes, in the two halves of each row's lane.
  __m256i widened(int half) const {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(group_bytes) + half));
  }

  __m256i steps(int group, int half) const {
    const __m256i first = _mm256_setr_epi32(0x01000100, 0x05040504, 0x09080908, 0x0D0C0D0C, 0x01000100,
                                            0x05040504, 0x09080908, 0x0D0C0D0C);
    return _mm256_shuffle_epi8(_mm256_and_si256(widened(half), _mm256_set1_epi16(largest_step(kWidth))),
                               _mm256_add_epi8(first, _mm256_set1_epi8(static_cast<char>(2 * group))));
  }

  __m256i offsets(int half) const {
    const __m256i bytes = widened(half);
    return _mm256_mullo_epi16(_mm256_and_si256(bytes, _mm256_set1_epi16(largest_step(kWidth))),
                              _mm256_srli_epi16(bytes, step_bits(kWidth)));
  }

  void advance() {
    group_bytes += kPairBytes;
    units += code_bytes(kWidth, kPairColumns);
  }
};

// The same, unpacked once for many tokens.
struct UnpackedPair {
  static constexpr int kSteps = 2 * kPairColumns / kUnitColumns;
  static constexpr int kOffsets = kSteps + 4;
  static constexpr int kVectors = kOffsets + 2;

  const __m256i* vectors;

  __m256i codes(int quad, int half) const { return vectors[2 * quad + half]; }
  __m256i steps(int group, int half) const { return vectors[kSteps + 2 * group + half]; }
  __m256i offsets(int half) const { return vectors[kOffsets + half]; }
  void advance() { vectors += kVectors; }
};
static_assert(kBlockColumns / kPairColumns * UnpackedPair::kVectors * sizeof(__m256i) <= kScratchBytes);

template <BitWidth kWidth>
void unpack(PackedPair<kWidth> source, int pairs, __m256i* out) {
  for (int pair = 0; pair < pairs; ++pair, source.advance(), out += UnpackedPair::kVectors) {
    KINGLET_UNROLL
    for (int i = 0; i < UnpackedPair::kSteps; ++i) out[i] = source.codes(i / 2, i % 2);
    KINGLET_UNROLL
    for (int i = 0; i < 4; ++i) out[UnpackedPair::kSteps + i] = source.steps(i / 2, i % 2);
    out[UnpackedPair::kOffsets] = source.offsets(0);
    out[UnpackedPair::kOffsets + 1] = source.offsets(1);
  }
}

// Codes stay unsigned. A run of `maddubs`, eight at 4 bits and four at 5, sums to at most 31,496, and the
// `madd` that widens them also applies the step. The zero points come off two groups at a time, against the
// inputs' group sums. The 32-bit sums are touched so rarely that they stay in memory.
template <BitWidth kWidth, int kTokens, int kPanels, class Pair>
[[gnu::always_inline]] inline void add_pair(const Pair* weights, const Tile& tile,
                                            const std::int16_t* group_sums, std::size_t groups) {
  constexpr int kRunQuads = kWidth == BitWidth::k4 ? 8 : 4;
  constexpr int kRuns = kPairColumns / kUnitColumns / kRunQuads;
  const std::int8_t* values[kTokens];
  KINGLET_UNROLL
  for (int token = 0; token < kTokens; ++token) values[token] = opaque(tile.values + token * tile.stride);
  KINGLET_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    __m256i sums[kTokens][2 * kPanels];
    KINGLET_UNROLL
    for (int step = 0; step < kRunQuads * kPanels; ++step) {
      const int quad = kRunQuads * run + step / kPanels;
      const int panel = step % kPanels;
      const __m256i codes[2] = {weights[panel].codes(quad, 0), weights[panel].codes(quad, 1)};
      KINGLET_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        const __m256i input = broadcast(values[token] + quad * kUnitColumns);
        KINGLET_UNROLL
        for (int half = 0; half < 2; ++half) {
          __m256i& sum = sums[token][2 * panel + half];
          const __m256i product = _mm256_maddubs_epi16(codes[half], input);
          if (step < kPanels) {
            sum = product;
          } else {
            add_16(sum, product);
          }
        }
      }
    }
    KINGLET_UNROLL
    for (int vector = 0; vector < 2 * kPanels; ++vector) {
      const __m256i steps = weights[vector / 2].steps(2 * run / kRuns, vector % 2);
      const __m256i offsets = weights[vector / 2].offsets(vector % 2);
      KINGLET_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        std::int32_t* out = tile.out + token * tile.out_stride;
        __m256i total = _mm256_add_epi32(_mm256_madd_epi16(sums[token][vector], steps), load(out, vector));
        if (run + 1 == kRuns)
          total = _mm256_sub_epi32(total, _mm256_madd_epi16(offsets, broadcast(group_sums + token * groups)));
        store(out, vector, total);
      }
    }
  }
}

template <BitWidth kWidth>
[[gnu::always_inline]] inline PackedPair<kWidth> packed_pair(const Panels& weights, int panel, int column) {
  const std::uint8_t* data = weights.data + panel * weights.stride;
  return {data + kRowScaleBytes + column / kPairColumns * kPairBytes,
          data + codes_offset(kWidth, weights.columns) + code_bytes(kWidth, column)};
}

template <BitWidth kWidth, int kTokens>
[[gnu::always_inline]] inline void add_unpacked(UnpackedPair weights, const Activations& inputs, Tile tile,
                                                int token, int column, int columns) {
  const std::size_t groups = inputs.columns / kGroupColumns;
  const std::int16_t* group_sums = inputs.group_sums + token * groups + column / kGroupColumns;
  for (int pair = 0; pair < columns / kPairColumns; ++pair, group_sums += 2) {
    KINGLET_UNROLL
    for (int next = 0; next < kTokens; ++next)
      __builtin_prefetch(tile.values + (kTileTokens + next) * tile.stride);
    add_pair<kWidth, kTokens, 1>(&weights, tile, group_sums, groups);
    weights.advance();
    tile.values += kPairColumns;
  }
}

// Decoding: interleaves as many panels as there are registers for. A second tile of tokens finds its weights
// in L1. The arguments are copies, so that the compiler knows that no store changes them.
template <BitWidth kWidth, int kTokens>
[[gnu::flatten]] void multiply_streamed_groups(const Panels weights, const Activations inputs,
                                               std::int32_t* out) {
  constexpr int kPanels = kTokens <= 2 ? kTaskPanels / kTokens : 1;
  constexpr int kFirst = kTokens <= kTileTokens ? kTokens : (kTokens + 1) / 2;
  constexpr int kRows = kTaskPanels * kPanelRows;
  const InterleavedPanels<kTaskPanels> panels = interleave_panels<kTaskPanels>(kWidth, weights, 0);
  const std::size_t groups = inputs.columns / kGroupColumns;
  alignas(32) std::int32_t totals[kTokens][kRows] = {};
  std::size_t codes = codes_offset(kWidth, weights.columns);
  for (std::size_t group = 0; group < groups; group += 2, codes += code_bytes(kWidth, kPairColumns)) {
    for (int first = 0; first < weights.count; first += kPanels) {
      const auto add = [&]<int kCount>(int token) {
        PackedPair<kWidth> pairs[kPanels];
        KINGLET_UNROLL
        for (int panel = 0; panel < kPanels; ++panel) {
          const std::uint8_t* data = panels.data[first + panel];
          pairs[panel] = {data + kRowScaleBytes + group * kPairBytes / 2, opaque(data + codes)};
        }
        add_pair<kWidth, kCount, kPanels>(pairs,
                                          {inputs.values + token * inputs.stride + group * kGroupColumns,
                                           inputs.stride, totals[token] + first * kPanelRows, kRows},
                                          inputs.group_sums + token * groups + group, groups);
      };
      add.template operator()<kFirst>(0);
      if constexpr (kTokens > kFirst) add.template operator()<kTokens - kFirst>(kFirst);
    }
  }
  for (int token = 0; token < kTokens; ++token) {
    for (int vector = 0; vector < 2 * weights.count; ++vector)
      store(out, token * 2 * weights.count + vector, load(totals[token], vector));
  }
}

// Prefill: unpacks a block of one panel once, then multiplies all the tokens by it.
template <BitWidth kWidth>
void multiply_unpacked(const Panels& weights, const Activations& inputs, std::int32_t* out,
                       __m256i* unpacked) {
  const int block = block_size(weights.columns, kBlockColumns, kPairColumns);
  NextPanels ahead = next_panels(
      weights, (weights.columns + block - 1) / block * weights.count * (inputs.tokens / kTileTokens));
  for (int column = 0; column < weights.columns; column += block) {
    const int columns = smaller(block, weights.columns - column);
    for (int panel = 0; panel < weights.count; ++panel) {
      unpack(packed_pair<kWidth>(weights, panel, column), columns / kPairColumns, unpacked);
      for_tiles<kTileTokens>(inputs.tokens, [&]<int kTokens>(int token) {
        fetch_share(ahead);
        add_unpacked<kWidth, kTokens>({unpacked}, inputs, tile_at(weights, inputs, out, panel, token, column),
                                      token, column, columns);
      });
    }
  }
}

template <int kTokens>
[[gnu::always_inline]] inline void load_tile(__m256i (&sums)[kTokens][2], const Tile& tile) {
  KINGLET_UNROLL
  for (int i = 0; i < 2 * kTokens; ++i) sums[i / 2][i % 2] = load(tile.out + i / 2 * tile.out_stride, i % 2);
}

template <int kTokens>
[[gnu::always_inline]] inline void store_tile(const __m256i (&sums)[kTokens][2], const Tile& tile) {
  KINGLET_UNROLL
  for (int i = 0; i < 2 * kTokens; ++i) store(tile.out + i / 2 * tile.out_stride, i % 2, sums[i / 2][i % 2]);
}

// Two `maddubs` of unsigned 6-bit codes sum to at most 32,004.
template <int kTokens>
[[gnu::always_inline]] inline void add_tile_6(const std::uint8_t* units, int columns, Tile tile) {
  __m256i sums[kTokens][2];
  load_tile(sums, tile);
  for (int column = 0; column < columns; column += 16, units += 3 * kUnitBytes) {
    interleaved_stream(units, 3 * kUnitBytes);
    KINGLET_UNROLL
    for (int half = 0; half < 2; ++half) {
      __m256i codes[4] = {};
      KINGLET_UNROLL
      for (int unit = 0; unit < 3; ++unit) {
        const __m256i bytes = load(units + unit * kUnitBytes, half);
        codes[unit] = _mm256_and_si256(bytes, _mm256_set1_epi8(63));
        codes[3] =
            _mm256_or_si256(codes[3], _mm256_srli_epi16(_mm256_xor_si256(bytes, codes[unit]), 2 + 2 * unit));
      }
      KINGLET_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        const std::int8_t* input = tile.values + token * tile.stride + column;
        KINGLET_UNROLL
        for (int quad = 0; quad < 4; quad += 2) {
          const __m256i both =
              _mm256_add_epi16(_mm256_maddubs_epi16(codes[quad], broadcast(input + 4 * quad)),
                               _mm256_maddubs_epi16(codes[quad + 1], broadcast(input + 4 * quad + 4)));
          sums[token][half] =
              _mm256_add_epi32(sums[token][half], _mm256_madd_epi16(both, _mm256_set1_epi16(1)));
          pin(sums[token][half]);
        }
      }
    }
  }
  store_tile(sums, tile);
}

enum class Source : std::uint8_t { kFile, kKeys, kValues };

// `maddubs` needs an unsigned operand, so the weights' signs move to the inputs, unless those are unsigned.
template <int kTokens, Source kSource>
[[gnu::always_inline]] inline void tile_8(const std::int8_t* units, int columns, Tile tile) {
  constexpr bool kSignedInputs = kSource != Source::kValues;
  __m256i sums[kTokens][2] = {};
  if constexpr (kSource == Source::kFile) load_tile(sums, tile);
#pragma GCC unroll 2
  for (int column = 0; column < columns; column += kUnitColumns, units += kUnitBytes) {
    kSource == Source::kFile ? interleaved_stream(units) : stream(units);
    const __m256i weights[2] = {load(units, 0), load(units, 1)};
    const __m256i magnitudes[2] = {_mm256_abs_epi8(weights[0]), _mm256_abs_epi8(weights[1])};
    KINGLET_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const __m256i input = broadcast(tile.values + token * tile.stride + column);
      KINGLET_UNROLL
      for (int half = 0; half < 2; ++half) {
        const __m256i product =
            kSignedInputs ? _mm256_maddubs_epi16(magnitudes[half], _mm256_sign_epi8(input, weights[half]))
                          : _mm256_maddubs_epi16(input, weights[half]);
        sums[token][half] =
            _mm256_add_epi32(sums[token][half], _mm256_madd_epi16(product, _mm256_set1_epi16(1)));
        pin(sums[token][half]);
      }
    }
  }
  store_tile(sums, tile);
}

// Accumulates some columns of one 6- or 8-bit panel, read in its packed form.
template <BitWidth kWidth, int kTokens>
[[gnu::always_inline]] inline void add_columns(const Panels& weights, const Activations& inputs,
                                               std::int32_t* out, int panel, int token, int column,
                                               int columns) {
  const Tile tile = tile_at(weights, inputs, out, panel, token, column);
  const std::uint8_t* units =
      weights.data + panel * weights.stride + kRowScaleBytes + code_bytes(kWidth, column);
  if constexpr (kWidth == BitWidth::k6) {
    add_tile_6<kTokens>(units, columns, tile);
  } else {
    tile_8<kTokens, Source::kFile>(reinterpret_cast<const std::int8_t*>(units), columns, tile);
  }
}

// Decoding: interleaves the panels. A second tile of tokens finds its weights in L1. The arguments are
// copies, so that the compiler knows that no store changes them.
template <BitWidth kWidth, int kTokens>
[[gnu::flatten]] void multiply_streamed(const Panels weights, const Activations inputs, std::int32_t* out) {
  constexpr int kFirst = kTokens <= kTileTokens ? kTokens : (kTokens + 1) / 2;
  for (int panel = 0; panel < weights.count; ++panel)
    interleaved_stream(weights.data + panel * weights.stride, kRowScaleBytes);
  for (int column = 0; column < weights.columns; column += kPairColumns) {
    for (int panel = 0; panel < weights.count; ++panel) {
      add_columns<kWidth, kFirst>(weights, inputs, out, panel, 0, column, kPairColumns);
      if constexpr (kTokens > kFirst)
        add_columns<kWidth, kTokens - kFirst>(weights, inputs, out, panel, kFirst, column, kPairColumns);
    }
  }
}

template <BitWidth kWidth>
void multiply(const Panels& weights, const Activations& inputs, std::int32_t* out, void* scratch) {
  if constexpr (is_grouped(kWidth)) {
    if (inputs.tokens <= kStreamedTokens) {
      with_constant<kStreamedTokens>(inputs.tokens, [&]<int kTokens>() {
        multiply_streamed_groups<kWidth, kTokens>(weights, inputs, out);
      });
      return;
    }
  }
  const int vectors = 2 * weights.count;
  for (int token = 0; token < inputs.tokens; ++token) {
    const __m256i start = _mm256_set1_epi32(kWidth == BitWidth::k6 ? -kZeroOf6 * inputs.sums[token] : 0);
    for (int vector = 0; vector < vectors; ++vector) store(out, token * vectors + vector, start);
  }
  if constexpr (is_grouped(kWidth)) {
    multiply_unpacked<kWidth>(weights, inputs, out, static_cast<__m256i*>(scratch));
  } else if (inputs.tokens <= kStreamedTokens) {
    with_constant<kStreamedTokens>(
        inputs.tokens, [&]<int kTokens>() { multiply_streamed<kWidth, kTokens>(weights, inputs, out); });
  } else {
    for (int panel = 0; panel < weights.count; ++panel) {
      for_tiles<kTileTokens>(inputs.tokens, [&]<int kTokens>(int token) {
        add_columns<kWidth, kTokens>(weights, inputs, out, panel, token, 0, weights.columns);
      });
    }
  }
}

template <Source kSource>
void multiply_block(const BlockProduct& product) {
  const auto columns = static_cast<std::size_t>(product.columns);
  const std::size_t rows = static_cast<std::size_t>(product.panels) * kPanelRows;
  for (std::size_t row = 0; row < rows; row += kPanelRows) {
    for_tiles<kTileTokens>(product.count, [&]<int kTokens>(int input) {
      tile_8<kTokens, kSource>(
          product.block + row * columns, product.columns,
          {product.inputs + input * columns, columns, product.out + input * rows + row, rows});
    });
  }
}

}  // namespace

const Kernels kAvx2 = {
    .name = "avx2",
    .floats = &avx2::kFloats,
    .multiply_4 = multiply<BitWidth::k4>,
    .multiply_5 = multiply<BitWidth::k5>,
    .multiply_6 = multiply<BitWidth::k6>,
    .multiply_8 = multiply<BitWidth::k8>,
    .interleaves = true,
    .pair_up = nullptr,
    .multiply_keys = multiply_block<Source::kKeys>,
    .multiply_values = multiply_block<Source::kValues>,
};

}  // namespace kinglet::kernels
