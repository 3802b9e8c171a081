// Unpacks 2-, 3- and 4-bit KV blocks to int8, with one table lookup for each vector. The block then stays in
// L1 for the path's int8 matmul, however many queries share it.
#pragma once

#include "kernels/floats/vectors.h"
#include "kernels/prefetch.h"

namespace kinglet::kernels::floats {

template <class Isa, int kBits>
void expand_bits(const std::uint8_t* packed, int units, std::int8_t* out) {
  using Bytes = typename Isa::Bytes;
  const Bytes levels = Isa::table(levels_of(kBits));
  constexpr std::int8_t kOfUpperBits[16] = {kLevels2[0], kLevels2[0], kLevels2[0], kLevels2[0],  //
                                            kLevels2[1], kLevels2[1], kLevels2[1], kLevels2[1],  //
                                            kLevels2[2], kLevels2[2], kLevels2[2], kLevels2[2],  //
                                            kLevels2[3], kLevels2[3], kLevels2[3], kLevels2[3]};
  const Bytes upper_levels = Isa::table(kOfUpperBits);
  for (int unit = 0; unit < units; unit += kUnitsPerPack) {
    stream(packed, kBits * kUnitBytes);
    KINGLET_UNROLL
    for (std::size_t part = 0; part < kUnitBytes; part += sizeof(Bytes)) {
      const auto put = [&](int index, Bytes table, Bytes nibbles) {
        const Bytes values = Isa::look_up(table, nibbles);
        __builtin_memcpy(out + index * kUnitBytes + part, &values, sizeof values);
      };
      Bytes in[4];
      KINGLET_UNROLL
      for (int i = 0; i < kBits; ++i) __builtin_memcpy(&in[i], packed + i * kUnitBytes + part, sizeof(Bytes));
      if constexpr (kBits == 3) in[3] = Isa::spare_bits(in[0], in[1], in[2]);
      KINGLET_UNROLL
      for (int i = 0; i < (kBits == 2 ? 2 : 4); ++i) {
        const Bytes low = in[i] & 15;
        const Bytes high = in[i] >> 4;
        if constexpr (kBits == 2) {
          put(4 * i, levels, low);
          put(4 * i + 1, upper_levels, low);
          put(4 * i + 2, levels, high);
          put(4 * i + 3, upper_levels, high);
        } else {
          put(2 * i, levels, low);
          put(2 * i + 1, levels, high);
        }
      }
    }
    packed += kBits * kUnitBytes;
    out += kUnitsPerPack * kUnitBytes;
  }
}

template <class Isa>
void expand(const std::uint8_t* packed, int bits, int units, std::int8_t* out) {
  if (bits == 4) return expand_bits<Isa, 4>(packed, units, out);
  if (bits == 3) return expand_bits<Isa, 3>(packed, units, out);
  expand_bits<Isa, 2>(packed, units, out);
}

}  // namespace kinglet::kernels::floats
