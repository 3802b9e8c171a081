#include "tensor/matrix.h"

#include <algorithm>
#include <array>
#include <vector>

namespace kinglet::tensor {

using kernels::kPanelRows;

const float* ones() {
  static constexpr auto kOnes = [] {
    std::array<float, kernels::kMaxChannels> values{};
    values.fill(1);
    return values;
  }();
  return kOnes.data();
}

void read_row(const kernels::Kernels& path, const Matrix& matrix, int row, std::int8_t* bytes, float* out) {
  const std::uint8_t* panel = matrix.panels(row / kPanelRows, 1).data;
  const auto* floats = reinterpret_cast<const float*>(panel) + row % kPanelRows;
  const int columns = matrix.padded_columns();
  if (matrix.is_float()) {
    for (int column = 0; column < columns; ++column) out[column] = floats[column * kPanelRows];
    return;
  }
  kernels::unpack_row(matrix.bits, panel, row % kPanelRows, columns, bytes);
  const float scale = *floats;
  for (int column = 0; column < columns; ++column) out[column] = static_cast<float>(bytes[column]) * scale;
  for (int first = 0; first < columns; first += kernels::kPairColumns) {
    path.floats->hadamard(out + first, ones(), kernels::kPairColumns, out + first);
  }
  path.floats->multiply(out, matrix.multiplier, columns, out);
}

void read_row(const kernels::Kernels& path, const Matrix& matrix, int row, std::span<float> out) {
  std::vector<std::int8_t> bytes(matrix.padded_columns());
  std::vector<float> padded(matrix.padded_columns());
  read_row(path, matrix, row, bytes.data(), padded.data());
  std::copy_n(padded.begin(), out.size(), out.begin());
}

int argmax(const kernels::FloatKernels& floats, std::span<const float> x) {
  const float top = floats.largest(x.data(), static_cast<int>(x.size()));
  return static_cast<int>(std::find(x.begin(), x.end() - 1, top) - x.begin());
}

QuantizedRow rotate_and_quantize(const kernels::Kernels& path, const float* x, const float* multiplier,
                                 int count, float* rotated, std::int8_t* out, std::int16_t* group_sums) {
  const float largest = std::max(path.floats->hadamard(x, multiplier, count, rotated), 1e-30F);
  return {largest / 127, path.floats->quantize_int8(rotated, 127 / largest, count, out, group_sums)};
}

}  // namespace kinglet::tensor
