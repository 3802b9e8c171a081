#include "tensor/quantize.h"

#include <algorithm>

#include "tensor/grid.h"
#include "tensor/panel_writer.h"

namespace kinglet::tensor {

using kernels::kGroupColumns;

InputProfile InputProfile::uniform(int columns) {
  const std::vector<float> ones(kernels::round_up(columns, kernels::kPairColumns), 1.0F);
  return {ones, ones};
}

std::vector<float> inverse_of(std::span<const float> multiplier) {
  std::vector<float> inverse(multiplier.size());
  std::ranges::transform(multiplier, inverse.begin(), [](float value) { return 1 / value; });
  return inverse;
}

void smooth_and_rotate(const kernels::Kernels& path, std::span<const float> x, std::span<const float> factors,
                       float* out) {
  std::fill(std::ranges::copy(x, out).out, out + factors.size(), 0.0F);
  path.floats->hadamard(out, factors.data(), static_cast<int>(factors.size()), out);
}

void pack_panel(const kernels::Kernels& path, const Matrix& shape, const InputProfile& input,
                const float* rows, int count, std::uint8_t* panel) {
  std::fill_n(panel, shape.panel_bytes(), std::uint8_t{0});
  const auto columns = static_cast<std::size_t>(shape.columns);
  if (shape.is_float()) {
    auto* out = reinterpret_cast<float*>(panel);
    for (std::size_t column = 0; column < columns; ++column) {
      for (int row = 0; row < count; ++row)
        out[column * kernels::kPanelRows + row] = rows[row * columns + column];
    }
    return;
  }
  const std::vector<float> inverse = inverse_of(input.multiplier);
  std::vector<float> rotated(inverse.size());
  std::vector<std::uint8_t> codes(inverse.size());
  GridSearch search(shape.bits, input.importance);
  for (int row = 0; row < count; ++row) {
    smooth_and_rotate(path, {rows + row * columns, columns}, inverse, rotated.data());
    const float scale = search.search(rotated.data()).scale;
    for (std::size_t first = 0; first < codes.size(); first += kGroupColumns) {
      const Grid grid = Grid::of(shape.bits, scale, search.group_bytes()[first / kGroupColumns]);
      for (std::size_t i = first; i < first + kGroupColumns; ++i)
        codes[i] = grid.code(grid.nearest(rotated[i]));
    }
    write_row(shape.bits, row, shape.padded_columns(), scale, codes.data(), search.group_bytes().data(),
              panel);
  }
}

}  // namespace kinglet::tensor
