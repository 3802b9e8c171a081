// Rotated vectors to the numbers that a block stores, and back.
#pragma once

#include "cache/slots.h"

namespace kinglet::cache {

// A vector's scale is about its root mean square divided by this, at every width.
constexpr float kNumbersRms = 48;

// `largest` is the largest magnitude in `rotated`, which is overwritten.
void round_to_bytes(const kernels::Kernels& path, float* rotated, float largest, int channels, Vector& out);
// To any width.
void round_to_bits(const kernels::Kernels& path, float* rotated, int channels, int bits, Vector& out);
void to_floats(const Vector& vector, int channels, float* rotated);

float dot(const float* a, const float* b, int channels);

}  // namespace kinglet::cache
