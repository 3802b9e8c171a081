// Float rows into packed panels.
#pragma once

#include <cstdint>
#include <vector>

#include "tensor/matrix.h"

namespace kinglet::tensor {

// What is known of a matrix's input. Both have its padded columns.
struct InputProfile {
  std::vector<float> multiplier;  // see Matrix
  std::vector<float> importance;  // each rotated channel's mean square: what an error in that column costs

  static InputProfile flat(int columns);
};

std::vector<float> inverse_of(std::span<const float> multiplier);

// Pads x to the length of `factors`, multiplies it by them and rotates it: an input by the multiplier, or a
// row of weights by its inverse.
void transform(const kernels::Kernels& path, std::span<const float> x, std::span<const float> factors,
               float* out);

// Packs up to 16 rows, each `shape.columns` long. Integer widths search a few scales for the least weighted
// error; f32 ignores `input`.
void pack_panel(const kernels::Kernels& path, const Matrix& shape, const InputProfile& input,
                const float* rows, int count, std::uint8_t* panel);

}  // namespace kinglet::tensor
