// Memory layout of the KV cache. Each head stores keys and values in blocks of 64 slots, as small matrices in
// the order of layout.h: keys are slots by channels, and values channels by slots.
//
// A quantized block opens with a scale byte for each slot. At 8 bits, units of signed bytes follow. At fewer
// bits, each value is one of a few levels, and only its low bits are stored. Eight units then become:
//
//   4 bits: four, with an even unit in the low nibbles and the next in the high.
//   3 bits: three, which hold the first six in the same way. Bits 3 and 7 of the three make up the last two.
//   2 bits: two, each of which holds four, the first in the lowest bits.
#pragma once

#include "kernels/layout.h"

namespace kinglet::kernels {

constexpr int kBlockSlots = 64;
constexpr std::size_t kSlotScaleBytes = kBlockSlots;
constexpr int kUnitsPerPack = 8;

static constexpr int blocks_for(int slots) { return (slots + kBlockSlots - 1) / kBlockSlots; }

// `channels` is the head size, padded to whole groups.
static constexpr std::size_t integer_block_bytes(int channels, int bits) {
  return kSlotScaleBytes +
         static_cast<std::size_t>(channels) * kBlockSlots / 8 * static_cast<std::size_t>(bits);
}

static constexpr std::size_t float_block_bytes(int channels) {
  return static_cast<std::size_t>(channels) * kBlockSlots * sizeof(float);
}

// A scale byte is four bits of a float's exponent and four of its mantissa: from 2^-14 to nearly 4.
constexpr int kScaleShift = 19;
constexpr std::int32_t kMinScaleBits = (127 - 14) << 23;

static constexpr float decode_scale(std::uint8_t byte) {
  return __builtin_bit_cast(float, (std::int32_t{byte} << kScaleShift) + kMinScaleBits);
}

constexpr float kBiasStep = 1.0F / 16;  // the unit of a slot's bias byte, which is added to its score

// The Lloyd-Max levels for a normal distribution, each moved a little so that its low bits are its index. The
// shorter lists repeat, to suit a lookup by whole nibbles.
constexpr std::int8_t kLevels4[16] = {-32, 97, 18, -45, -76, -59, 6, -121, 120, -7, 58, 75, 44, -19, -98, 31};
constexpr std::int8_t kLevels3[16] = {120, 41, -14, 75, -76, 13, -42, -121,
                                      120, 41, -14, 75, -76, 13, -42, -121};
constexpr std::int8_t kLevels2[16] = {36, 121, -122, -37, 36, 121, -122, -37,
                                      36, 121, -122, -37, 36, 121, -122, -37};

static constexpr const std::int8_t* levels_of(int bits) {
  if (bits == 4) return kLevels4;
  return bits == 3 ? kLevels3 : kLevels2;
}

}  // namespace kinglet::kernels
