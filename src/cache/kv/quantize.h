// Quantizes Hadamard-rotated keys and values to the integer codes that a block stores, and dequantizes them.
#pragma once

#include "cache/kv/slots.h"

namespace kinglet::cache {

// A vector's scale is about its root mean square divided by this, at every bit width.
constexpr float kCodesRms = 48;

// `largest` is the largest magnitude in `rotated`, which is overwritten.
void quantize_int8(const kernels::Kernels& path, float* rotated, float largest, int channels,
                   QuantizedVector& out);
// From 8 bits to the Lloyd-Max levels of fewer. It preserves the vector's norm, or scores would shrink.
void requantize(QuantizedVector& vector, int channels, int bits);
void dequantize(const QuantizedVector& vector, int channels, float* rotated);

inline int sum_of_squares(const std::int8_t* codes, int channels) {
  int sum = 0;
  for (int channel = 0; channel < channels; ++channel) sum += codes[channel] * codes[channel];
  return sum;
}

}  // namespace kinglet::cache
