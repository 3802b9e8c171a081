// The float kernels are written once, over xsimd, and compiled for each path. A path gives them a type `Isa`
// of its own, in an unnamed namespace, with what xsimd lacks:
//
//   using Arch                                  xsimd's name for the instructions
//   kTileVectors, kTileTokens                   how many sums of the f32 matmul fit the registers
//   Floats fma(Floats, Floats, Floats)          fused; xsimd 8 has two instructions for it on AVX-512
//   float sum(Floats), float largest(Floats)    across lanes
//   Floats butterflies(Floats)                  an unscaled Hadamard transform across lanes
//   Ints nearest(Floats)
//   int store_group(const Ints*, int8_t*)       narrows 32 integers to bytes, and returns their sum
//   Ints widen(const uint8_t*)                  one byte for each lane
//   using Bytes                                 a register of unsigned bytes, as the compiler's vector type
//   Bytes table(const int8_t*)                  16 entries, ready for:
//   Bytes look_up(Bytes table, Bytes nibbles)
//   Bytes spare_bits(Bytes, Bytes, Bytes)       bit 3 of each as bits 0, 1 and 2; bit 7 as bits 4, 5 and 6
#pragma once

#include <xsimd/xsimd.hpp>

#include "kernels/kernels.h"
#include "kernels/unroll.h"

namespace kinglet::kernels::floats {

template <class Isa>
using Floats = xsimd::batch<float, typename Isa::Arch>;
template <class Isa>
using Ints = xsimd::batch<std::int32_t, typename Isa::Arch>;
template <class Isa>
constexpr int kLanes = static_cast<int>(Floats<Isa>::size);

template <class Isa>
KINGLET_INLINE Floats<Isa> load(const float* address) {
  return Floats<Isa>::load_unaligned(address);
}

template <class Isa>
KINGLET_INLINE Floats<Isa> load_as_floats(const std::int32_t* address) {
  return xsimd::to_float(Ints<Isa>::load_unaligned(address));
}

template <class Isa>
KINGLET_INLINE Floats<Isa> fma(Floats<Isa> a, Floats<Isa> b, Floats<Isa> c) {
  return Isa::fma(a, b, c);
}

// A bit cast.
template <class Isa>
KINGLET_INLINE Floats<Isa> as_floats(Ints<Isa> bits) {
  return __builtin_bit_cast(typename Floats<Isa>::register_type, typename Ints<Isa>::register_type(bits));
}

// The last `count` values of an array, with `filler` in the other lanes.
template <class Isa>
KINGLET_INLINE Floats<Isa> load_tail(const float* address, int count, float filler = 0) {
  float lanes[kLanes<Isa>];
  for (int i = 0; i < kLanes<Isa>; ++i) lanes[i] = i < count ? address[i] : filler;
  return load<Isa>(lanes);
}

template <class Isa>
KINGLET_INLINE void store_tail(Floats<Isa> values, int count, float* address) {
  float lanes[kLanes<Isa>];
  values.store_unaligned(lanes);
  for (int i = 0; i < count; ++i) address[i] = lanes[i];
}

// out[i] = function(inputs[i]...)
template <class Isa, class Function, class... Inputs>
KINGLET_INLINE void map(int count, float* out, const Function& function, const Inputs*... inputs) {
  int i = 0;
  for (; i + kLanes<Isa> <= count; i += kLanes<Isa>)
    function(load<Isa>(inputs + i)...).store_unaligned(out + i);
  if (i < count) store_tail<Isa>(function(load_tail<Isa>(inputs + i, count - i)...), count - i, out + i);
}

constexpr float kLog2OfE = 1.44269504F;

// 2^x for x up to 127, within 2 ulp. It is exactly 0 from -127 down, and exactly 1 at 0. xsimd's own takes
// twice the instructions, for special cases that cannot arise here.
template <class Isa>
KINGLET_INLINE Floats<Isa> exp2(Floats<Isa> x) {
  using V = Floats<Isa>;
  x = xsimd::max(x, V(-127.0F));
  const V shifter(12582912.0F + 127);  // leaves the biased exponent in the low bits of a sum
  const V shifted = x + shifter;
  const V fraction = x - (shifted - shifter);
  V power = fma<Isa>(V(1.3264727e-3F), fraction, V(9.6715129e-3F));
  power = fma<Isa>(power, fraction, V(5.5507337e-2F));
  power = fma<Isa>(power, fraction, V(2.4022242e-1F));
  power = fma<Isa>(power, fraction, V(6.9314698e-1F));
  power = fma<Isa>(power, fraction, V(1.0F));
  const auto exponent =
      Ints<Isa>(__builtin_bit_cast(typename Ints<Isa>::register_type, typename V::register_type(shifted)));
  return power * as_floats<Isa>(exponent << 23);
}

// Quantizes one group, which is `32 / lanes` vectors, to int8. Returns its sum.
template <class Isa>
KINGLET_INLINE int quantize_group(const float* x, Floats<Isa> scale, std::int8_t* out) {
  Ints<Isa> rounded[kGroupColumns / kLanes<Isa>];
  KINGLET_UNROLL
  for (int i = 0; i < kGroupColumns / kLanes<Isa>; ++i)
    rounded[i] = Isa::nearest(load<Isa>(x + i * kLanes<Isa>) * scale);
  return Isa::store_group(rounded, out);
}

}  // namespace kinglet::kernels::floats
