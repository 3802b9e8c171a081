// Float kernels that only training needs: GEMM, dequantization of panels, softmax and backward functions.
#pragma once

#include "kernels/floats/low_rank.h"
#include "kernels/floats/rows.h"

namespace kinglet::kernels::floats {

template <class Isa, int kRows, int kVectors>
void gemm_tile(const GemmArgs& gemm, int row, int column) {
  using V = Floats<Isa>;
  float* const out = gemm.out.data + row * gemm.out.stride + column;
  const auto out_at = [&](int i) {
    return out + i / kVectors * gemm.out.stride + i % kVectors * kLanes<Isa>;
  };
  V sums[kRows * kVectors];
  KINGLET_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = gemm.accumulate ? load<Isa>(out_at(i)) : V(0.0F);
  const float* left = gemm.left + row * gemm.row_step;
  const float* right = gemm.right.data + column;
  for (int k = 0; k < gemm.depth; ++k, left += gemm.depth_step, right += gemm.right.stride) {
    V factors[kVectors];
    KINGLET_UNROLL
    for (int v = 0; v < kVectors; ++v) factors[v] = load<Isa>(right + v * kLanes<Isa>);
    KINGLET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V factor(left[r * gemm.row_step]);
      KINGLET_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r * kVectors + v] = fma<Isa>(factors[v], factor, sums[r * kVectors + v]);
    }
  }
  KINGLET_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i].store_unaligned(out_at(i));
}

template <class Isa>
void gemm(const GemmArgs& gemm) {
  const int vectors = gemm.columns / kLanes<Isa>;
  constexpr int kPartDepth = 64;  // so that a tile's part of `right` stays in L1
  for (int first = 0; first < gemm.depth; first += kPartDepth) {
    GemmArgs part = gemm;
    part.left += first * gemm.depth_step;
    part.right.data += first * gemm.right.stride;
    part.depth = smaller(kPartDepth, gemm.depth - first);
    part.accumulate = gemm.accumulate || first > 0;
    for_tiles<Isa::kTileVectors>(vectors, [&]<int kVectors>(int vector) {
      for_tiles<Isa::kTileTokens>(part.rows, [&]<int kRows>(int row) {
        gemm_tile<Isa, kRows, kVectors>(part, row, vector * kLanes<Isa>);
      });
    });
  }
  for (int column = vectors * kLanes<Isa>; column < gemm.columns; ++column) {
    for (int row = 0; row < gemm.rows; ++row) {
      float& out = gemm.out.data[row * gemm.out.stride + column];
      float sum = gemm.accumulate ? out : 0;
      for (int k = 0; k < gemm.depth; ++k) {
        sum = __builtin_fmaf(gemm.left[row * gemm.row_step + k * gemm.depth_step],
                             gemm.right.data[k * gemm.right.stride + column], sum);
      }
      out = sum;
    }
  }
}

// A unit has a row in each lane, so one column of it is a shift and a mask away.
template <class Isa>
void unpack_columns(BitWidth bits, const std::uint8_t* panel, int columns, int first, Strided<float> out) {
  using I = Ints<Isa>;
  using V = Floats<Isa>;
  const std::uint8_t* units = panel + codes_offset(bits, columns) +
                              code_bytes(bits, bits == BitWidth::k5 ? first - first % kGroupColumns : first);
  std::int32_t group_bytes[kPanelRows] = {};
  if (is_grouped(bits)) {
    std::uint16_t pairs[kPanelRows];
    __builtin_memcpy(pairs, panel + kRowScaleBytes + first / kPairColumns * kPairBytes, sizeof pairs);
    for (int row = 0; row < kPanelRows; ++row) group_bytes[row] = pairs[row];
  }
  for (int row = 0; row < kPanelRows; row += kLanes<Isa>) {
    const auto unit = [&](int index) {
      return I::load_unaligned(reinterpret_cast<const std::int32_t*>(units + index * kUnitBytes) + row);
    };
    const V scale = load<Isa>(reinterpret_cast<const float*>(panel) + row);
    const auto store = [&](int column, I weights, V factor) {
      (xsimd::to_float(weights) * factor).store_unaligned(out.data + column * out.stride + row);
    };
    if (is_grouped(bits)) {
      const I group = (I::load_unaligned(group_bytes + row) >> (first / kGroupColumns % 2 * 8)) & I(255);
      const I zero = group >> step_bits(bits);
      const V step = xsimd::to_float(group & I(largest_step(bits))) * scale;
      const auto extract = [&](int index, int shift, int mask) {
        return (unit(index) >> shift) & I(mask * 0x01010101);
      };
      I quads[4];
      KINGLET_UNROLL
      for (int i = 0; i < 4; ++i)
        quads[i] = bits == BitWidth::k4 ? extract(i / 2, i % 2 * 4, 15) : extract(i, 0, 31);
      if (bits == BitWidth::k5 && first % kGroupColumns != 0) {
        quads[0] = extract(4, 0, 31);
        quads[1] = extract(0, 3, 28) | extract(3, 6, 3);
        quads[2] = extract(1, 3, 28) | extract(4, 6, 3);
        quads[3] = extract(2, 3, 28) | extract(3, 4, 2) | extract(4, 5, 1);
      }
      KINGLET_UNROLL
      for (int c = 0; c < kPanelRows; ++c) store(c, ((quads[c / 4] >> (c % 4 * 8)) & I(255)) - zero, step);
    } else if (bits == BitWidth::k6) {
      const I last_quad = ((unit(0) >> 2) & I(0x30303030)) | ((unit(1) >> 4) & I(0x0C0C0C0C)) |
                          ((unit(2) >> 6) & I(0x03030303));
      KINGLET_UNROLL
      for (int c = 0; c < kPanelRows; ++c)
        store(c, (((c < 12 ? unit(c / 4) : last_quad) >> (c % 4 * 8)) & I(63)) - I(kZeroOf6), scale);
    } else {
      KINGLET_UNROLL
      for (int c = 0; c < kPanelRows; ++c) store(c, (unit(c / 4) << (24 - c % 4 * 8)) >> 24, scale);
    }
  }
}

template <class Isa>
float dot(const float* a, const float* b, int count) {
  float sum = 0;
  dots<Isa>(a, {b, false, 0, 1}, count, &sum);
  return sum;
}

template <class Isa>
void softmax(float* x, float scale, int count) {
  using V = Floats<Isa>;
  const float total = exponentials<Isa>(x, largest<Isa>(x, count), scale, count, x);
  // Adding and subtracting a small number flushes tiny weights to 0. They would make later products denormal,
  // and slow.
  const V floor(1e-12F);
  map<Isa>(
      count, x, [&, normalizer = V(1 / total)](V weight) { return (weight + floor - floor) * normalizer; },
      x);
}

template <class Isa>
void softmax_gradient(const float* weights, float scale, int count, float* gradient) {
  using V = Floats<Isa>;
  const V mean(dot<Isa>(weights, gradient, count));
  map<Isa>(
      count, gradient, [&](V weight, V grad) { return weight * (grad - mean) * V(scale); }, weights,
      gradient);
}

template <class Isa>
void rms_norm_gradient(const float* x, const float* weight, const float* gradient, float epsilon, int count,
                       float* out) {
  using V = Floats<Isa>;
  const auto size = static_cast<float>(count);
  const float scale = 1 / __builtin_sqrtf(dot<Isa>(x, x, count) / size + epsilon);
  multiply<Isa>(gradient, weight, count, out);
  const V projection(dot<Isa>(out, x, count) * scale * scale / size);
  map<Isa>(count, out, [&](V grad, V value) { return (grad - value * projection) * V(scale); }, out, x);
}

template <class Isa>
void silu_gradient(const float* x, const float* gradient, int count, float* out) {
  using V = Floats<Isa>;
  const auto backward = [](V value, V grad) {
    const V one(1.0F);
    const V sigmoid = one / (one + exp2<Isa>(xsimd::min(value * V(-kLog2OfE), V(60.0F))));
    return grad * sigmoid * fma<Isa>(value, one - sigmoid, one);
  };
  map<Isa>(count, out, backward, x, gradient);
}

template <class Isa>
void gelu_gradient(const float* x, const float* gradient, int count, float* out) {
  using V = Floats<Isa>;
  const auto backward = [](V value, V grad) {
    const V one(1.0F);
    const V sigmoid = one / gelu_divisor<Isa>(value);
    const V inner_grad = fma<Isa>(value * value, V(3 * kGeluCubic), V(kGeluLinear));
    return grad * sigmoid * fma<Isa>(value * inner_grad, one - sigmoid, one);
  };
  map<Isa>(count, out, backward, x, gradient);
}

}  // namespace kinglet::kernels::floats
