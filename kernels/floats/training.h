// Float kernels that only training needs: GEMM, dequantization of panels, softmax and backward functions.
#pragma once

#include "kernels/floats/components.h"
#include "kernels/floats/rows.h"

namespace kinglet::kernels::floats {

template <class Isa, int kRows, int kVectors>
void product_tile(const Product& product, int row, int column) {
  using V = Floats<Isa>;
  float* const out = product.out.data + row * product.out.stride + column;
  const auto place = [&](int i) {
    return out + i / kVectors * product.out.stride + i % kVectors * kLanes<Isa>;
  };
  V sums[kRows * kVectors];
  KINGLET_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = product.adds ? load<Isa>(place(i)) : V(0.0F);
  const float* left = product.left + row * product.row_step;
  const float* right = product.right.data + column;
  for (int k = 0; k < product.depth; ++k, left += product.depth_step, right += product.right.stride) {
    V factors[kVectors];
    KINGLET_UNROLL
    for (int v = 0; v < kVectors; ++v) factors[v] = load<Isa>(right + v * kLanes<Isa>);
    KINGLET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V factor(left[r * product.row_step]);
      KINGLET_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r * kVectors + v] = fma<Isa>(factors[v], factor, sums[r * kVectors + v]);
    }
  }
  KINGLET_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i].store_unaligned(place(i));
}

template <class Isa>
void product(const Product& product) {
  const int vectors = product.columns / kLanes<Isa>;
  constexpr int kPartDepth = 64;  // so that a tile's part of `right` stays in L1
  for (int first = 0; first < product.depth; first += kPartDepth) {
    Product part = product;
    part.left += first * product.depth_step;
    part.right.data += first * product.right.stride;
    part.depth = smaller(kPartDepth, product.depth - first);
    part.adds = product.adds || first > 0;
    for_tiles<Isa::kTileVectors>(vectors, [&]<int kVectors>(int vector) {
      for_tiles<Isa::kTileTokens>(part.rows, [&]<int kRows>(int row) {
        product_tile<Isa, kRows, kVectors>(part, row, vector * kLanes<Isa>);
      });
    });
  }
  for (int column = vectors * kLanes<Isa>; column < product.columns; ++column) {
    for (int row = 0; row < product.rows; ++row) {
      float& out = product.out.data[row * product.out.stride + column];
      float sum = product.adds ? out : 0;
      for (int k = 0; k < product.depth; ++k) {
        sum = __builtin_fmaf(product.left[row * product.row_step + k * product.depth_step],
                             product.right.data[k * product.right.stride + column], sum);
      }
      out = sum;
    }
  }
}

// A unit has a row in each lane, so one column of it is a shift and a mask away.
template <class Isa>
void unpack_columns(BitWidth width, const std::uint8_t* panel, int columns, int first, Strided<float> out) {
  using I = Ints<Isa>;
  using V = Floats<Isa>;
  const std::uint8_t* units =
      panel + codes_offset(width, columns) +
      code_bytes(width, width == BitWidth::k5 ? first - first % kGroupColumns : first);
  std::int32_t group_bytes[kPanelRows] = {};
  if (is_grouped(width)) {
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
    if (is_grouped(width)) {
      const I group = (I::load_unaligned(group_bytes + row) >> (first / kGroupColumns % 2 * 8)) & I(255);
      const I zero = group >> step_bits(width);
      const V step = xsimd::to_float(group & I(largest_step(width))) * scale;
      const auto bits = [&](int index, int shift, int mask) {
        return (unit(index) >> shift) & I(mask * 0x01010101);
      };
      I quads[4];
      KINGLET_UNROLL
      for (int i = 0; i < 4; ++i)
        quads[i] = width == BitWidth::k4 ? bits(i / 2, i % 2 * 4, 15) : bits(i, 0, 31);
      if (width == BitWidth::k5 && first % kGroupColumns != 0) {
        quads[0] = bits(4, 0, 31);
        quads[1] = bits(0, 3, 28) | bits(3, 6, 3);
        quads[2] = bits(1, 3, 28) | bits(4, 6, 3);
        quads[3] = bits(2, 3, 28) | bits(3, 4, 2) | bits(4, 5, 1);
      }
      KINGLET_UNROLL
      for (int c = 0; c < kPanelRows; ++c) store(c, ((quads[c / 4] >> (c % 4 * 8)) & I(255)) - zero, step);
    } else if (width == BitWidth::k6) {
      const I tops = ((unit(0) >> 2) & I(0x30303030)) | ((unit(1) >> 4) & I(0x0C0C0C0C)) |
                     ((unit(2) >> 6) & I(0x03030303));
      KINGLET_UNROLL
      for (int c = 0; c < kPanelRows; ++c)
        store(c, (((c < 12 ? unit(c / 4) : tops) >> (c % 4 * 8)) & I(63)) - I(kZeroOf6), scale);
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
  map<Isa>(count, x, [&, share = V(1 / total)](V weight) { return (weight + floor - floor) * share; }, x);
}

template <class Isa>
void softmax_gradient(const float* weights, float scale, int count, float* gradient) {
  using V = Floats<Isa>;
  const V mean(dot<Isa>(weights, gradient, count));
  map<Isa>(
      count, gradient, [&](V weight, V slope) { return weight * (slope - mean) * V(scale); }, weights,
      gradient);
}

template <class Isa>
void rms_norm_gradient(const float* x, const float* weight, const float* gradient, float epsilon, int count,
                       float* out) {
  using V = Floats<Isa>;
  const auto size = static_cast<float>(count);
  const float scale = 1 / __builtin_sqrtf(dot<Isa>(x, x, count) / size + epsilon);
  multiply<Isa>(gradient, weight, count, out);
  const V along(dot<Isa>(out, x, count) * scale * scale / size);
  map<Isa>(count, out, [&](V slope, V value) { return (slope - value * along) * V(scale); }, out, x);
}

template <class Isa>
void silu_gradient(const float* x, const float* gradient, int count, float* out) {
  using V = Floats<Isa>;
  const auto through = [](V value, V slope) {
    const V one(1.0F);
    const V sigmoid = one / (one + exp2<Isa>(xsimd::min(value * V(-kLog2OfE), V(60.0F))));
    return slope * sigmoid * fma<Isa>(value, one - sigmoid, one);
  };
  map<Isa>(count, out, through, x, gradient);
}

template <class Isa>
void gelu_gradient(const float* x, const float* gradient, int count, float* out) {
  using V = Floats<Isa>;
  const auto through = [](V value, V slope) {
    const V one(1.0F);
    const V sigmoid = one / gelu_divisor<Isa>(value);
    const V steepness = fma<Isa>(value * value, V(3 * kGeluCubic), V(kGeluLinear));
    return slope * sigmoid * fma<Isa>(value * steepness, one - sigmoid, one);
  };
  map<Isa>(count, out, through, x, gradient);
}

}  // namespace kinglet::kernels::floats
