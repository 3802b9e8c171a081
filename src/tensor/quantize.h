// Round-to-nearest quantization of float rows into packed panels.
#pragma once

#include <cstdint>
#include <vector>

#include "tensor/matrix.h"

namespace kinglet::tensor {

// Calibration statistics of a matrix's input. Both vectors have its padded columns.
struct InputProfile {
  std::vector<float> multiplier;  // for smoothing: see Matrix
  std::vector<float> importance;  // each rotated channel's mean square: what an error in that column costs

  static InputProfile uniform(int columns);
};

std::vector<float> inverse_of(std::span<const float> multiplier);

// Pads x to the length of `factors`, multiplies it by them and applies the Hadamard rotation. The factors are
// the multiplier for an input, and its inverse for a row of weights.
void smooth_and_rotate(const kernels::Kernels& path, std::span<const float> x, std::span<const float> factors,
                       float* out);

// Packs up to 16 rows, each `shape.columns` long. Quantization searches a few scales for the least weighted
// error; f32 ignores `input`.
void pack_panel(const kernels::Kernels& path, const Matrix& shape, const InputProfile& input,
                const float* rows, int count, std::uint8_t* panel);

}  // namespace kinglet::tensor
