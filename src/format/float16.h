// Conversions between float and the 16-bit formats bf16 and f16.
#pragma once

#include <bit>
#include <cstdint>

namespace kinglet::format {

inline float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

// Rounds a finite value to nearest, ties to even.
inline std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

inline float from_f16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  std::uint32_t wide = (magnitude << 13) + ((127U - 15U) << 23);  // moves the exponent's bias
  if (magnitude < 0x0400) wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  if (magnitude >= 0x7C00) wide |= 0x7F800000;
  return std::bit_cast<float>(sign | wide);
}

}  // namespace kinglet::format
