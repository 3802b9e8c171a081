// The two matrix-vector products of a LoRA adapter, each over a few long rows.
#pragma once

#include "kernels/floats/vectors.h"

namespace kinglet::kernels::floats {

template <class Isa>
KINGLET_INLINE Floats<Isa> load_values(const float* address) {
  return load<Isa>(address);
}

template <class Isa>
KINGLET_INLINE Floats<Isa> load_values(const std::int8_t* address) {
  const Ints<Isa> bytes = Isa::widen(reinterpret_cast<const std::uint8_t*>(address));
  return xsimd::to_float((bytes << 24) >> 24);
}

// Calls body.operator()<size>(first, row) for tiles of up to four rows. `row` points to row `first`.
template <class Body>
KINGLET_INLINE void for_row_tiles(const LowRankRows& matrix, const Body& body) {
  for_tiles<4>(matrix.count, [&]<int kRows>(int first) {
    const std::size_t offset = first * matrix.stride;
    if (matrix.is_int8) {
      body.template operator()<kRows>(first, static_cast<const std::int8_t*>(matrix.data) + offset);
    } else {
      body.template operator()<kRows>(first, static_cast<const float*>(matrix.data) + offset);
    }
  });
}

template <class Isa>
void dots(const float* x, const LowRankRows& matrix, int columns, float* out) {
  using V = Floats<Isa>;
  const std::size_t stride = matrix.stride;
  for_row_tiles(matrix, [&]<int kRows>(int first, const auto* rows) {
    V sums[kRows];
    KINGLET_UNROLL
    for (int row = 0; row < kRows; ++row) sums[row] = V(0.0F);
    const int vector_end = columns / kLanes<Isa> * kLanes<Isa>;
    for (int i = 0; i < vector_end; i += kLanes<Isa>) {
      const V input = load<Isa>(x + i);
      KINGLET_UNROLL
      for (int row = 0; row < kRows; ++row)
        sums[row] = fma<Isa>(load_values<Isa>(rows + row * stride + i), input, sums[row]);
    }
    KINGLET_UNROLL
    for (int row = 0; row < kRows; ++row) {
      float sum = Isa::sum(sums[row]);
      for (int i = vector_end; i < columns; ++i) sum += static_cast<float>(rows[row * stride + i]) * x[i];
      out[first + row] = sum;
    }
  });
}

template <class Isa>
void add_weighted(const float* factors, const LowRankRows& matrix, int columns, float* out) {
  using V = Floats<Isa>;
  const std::size_t stride = matrix.stride;
  for_row_tiles(matrix, [&]<int kRows>(int first, const auto* rows) {
    V weights[kRows];
    KINGLET_UNROLL
    for (int row = 0; row < kRows; ++row) weights[row] = V(factors[first + row]);
    int i = 0;
    for (; i + kLanes<Isa> <= columns; i += kLanes<Isa>) {
      V sum = load<Isa>(out + i);
      KINGLET_UNROLL
      for (int row = 0; row < kRows; ++row)
        sum = fma<Isa>(load_values<Isa>(rows + row * stride + i), weights[row], sum);
      sum.store_unaligned(out + i);
    }
    for (; i < columns; ++i) {
      for (int row = 0; row < kRows; ++row)
        out[i] = __builtin_fmaf(static_cast<float>(rows[row * stride + i]), factors[first + row], out[i]);
    }
  });
}

}  // namespace kinglet::kernels::floats
