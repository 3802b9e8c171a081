// A strided view of float vectors, usually one for each token of a batch.
#pragma once

#include <cstddef>

#include "kernels/kernels.h"

namespace kinglet::tensor {

struct Rows {
  float* data = nullptr;
  std::size_t stride = 0;

  float* operator[](int row) const { return data + row * stride; }
  Rows from(int row, int column) const { return {(*this)[row] + column, stride}; }
  kernels::Strided<float> out() const { return {data, stride}; }
  kernels::Strided<const float> in() const { return {data, stride}; }
};

// Padded because an embedding is read with its padded columns. The extra cache line keeps rows in different
// CPU cache sets.
constexpr std::size_t stride_for(int width) { return (static_cast<std::size_t>(width) + 63) / 64 * 64 + 16; }

}  // namespace kinglet::tensor
