// Quantizes Hadamard-rotated keys and values to the integer codes that a block stores, and dequantizes them.
#pragma once

#include "cache/kv/slots.h"

namespace kinglet::cache {

// A vector's scale is about its root mean square divided by this, at every bit width.
constexpr float kNumbersRms = 48;

// `largest` is the largest magnitude in `rotated`, which is overwritten.
void round_to_bytes(const kernels::Kernels& path, float* rotated, float largest, int channels,
                    QuantizedVector& out);
// From 8 bits to the Lloyd-Max levels of fewer. It preserves the vector's norm, or scores would shrink.
void narrow(QuantizedVector& vector, int channels, int bits);
void to_floats(const QuantizedVector& vector, int channels, float* rotated);

inline int sum_of_squares(const std::int8_t* numbers, int channels) {
  int sum = 0;
  for (int channel = 0; channel < channels; ++channel) sum += numbers[channel] * numbers[channel];
  return sum;
}

}  // namespace kinglet::cache
