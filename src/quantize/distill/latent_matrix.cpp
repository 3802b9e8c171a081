#include "quantize/distill/latent_matrix.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "tensor/grid.h"
#include "tensor/panel_writer.h"
#include "tensor/quantize.h"

namespace kinglet::quantize {
namespace {

using kernels::kGroupColumns;
using kernels::kPanelRows;
using tensor::Grid;

constexpr float kFineness = 256;
constexpr float kFloorShare = 0.3F;
constexpr float kReach = 0.49F;  // in grid steps: a latent within it rounds to the same value

float scale_in(const std::uint8_t* panel, int row) {
  float scale = 0;
  std::memcpy(&scale, panel + row % kPanelRows * sizeof scale, sizeof scale);
  return scale;
}

std::uint8_t byte_in(const tensor::Matrix& matrix, const std::uint8_t* panel, int row, int group) {
  return is_grouped(matrix.width) ? panel[kernels::group_byte_index(row % kPanelRows, group)] : 0;
}

// A clamp that the compiler can vectorize, and that maps NaN to `low`.
float within(float value, float low, float high) {
  const float raised = value > low ? value : low;
  return raised < high ? raised : high;
}

int whole(float value) { return static_cast<int>(value + tensor::kRounder - tensor::kRounder); }

}  // namespace

void nudge(float& scale, float slope, float& mean_square, float rate, int step) {
  if (!std::isfinite(slope * slope)) return;
  scale *= 1 - rate * slope / std::sqrt(running_square(mean_square, slope * slope, step) + 1e-30F);
}

LatentMatrix::LatentMatrix(const train::ComputeContext& compute, graph::WeightId weight, std::uint8_t* panels,
                           const SourceWeights* floats)
    : matrix_(compute.weights[weight].matrix),
      panels_(panels),
      columns_(matrix_.padded_columns()),
      latents_(static_cast<std::size_t>(matrix_.rows) * columns_),
      mean_squares_(2 * static_cast<std::size_t>(matrix_.rows)) {
  compute.for_each_row(matrix_.rows, [&](int row, int) { start_row(compute.path, weight, row, floats); });
}

void LatentMatrix::start_row(const kernels::Kernels& path, graph::WeightId weight, int row,
                             const SourceWeights* floats) {
  std::vector<std::int8_t> integers(columns_);
  kernels::unpack_row(matrix_.width, panel_of(row), row % kPanelRows, columns_, integers.data());
  const auto step_at = [&](int column) {
    return Grid::of(matrix_.width, 1, byte_in(matrix_, panel_of(row), row, column / kGroupColumns)).step;
  };
  std::vector<float> misses(columns_);  // from the grid points, in grid steps
  if (floats != nullptr) {
    std::vector<float> plain(matrix_.columns);
    floats->read(weight, row, plain);
    tensor::transform(path, plain, tensor::inverse_of(std::span(matrix_.multiplier, columns_)),
                      misses.data());
    const float scale = scale_in(panel_of(row), row);
    for (int i = 0; i < columns_; ++i)
      misses[i] = within((misses[i] / scale - integers[i]) / step_at(i), -kReach, kReach);
  }
  for (int i = 0; i < columns_; ++i) {
    const float latent = (integers[i] + misses[i] * step_at(i)) * kFineness;
    latents_[static_cast<std::size_t>(row) * columns_ + i] =
        static_cast<std::int16_t>(whole(within(latent, -INT16_MAX, INT16_MAX)));
  }
}

void LatentMatrix::learn(const train::ComputeContext& compute, train::Rows gradient, const Rates& rates,
                         int step) {
  compute.for_each_row(matrix_.rows, [&](int row, int) {
    float square = 0;
    compute.floats().dots(gradient[row], {gradient[row], false, 0, 1}, columns_, &square);
    running_square(mean_squares_[row], square / static_cast<float>(columns_), step);
  });
  // Floors the denominator, or a row that the text hardly uses would take full steps on noise.
  const float floor = kFloorShare *
                      std::accumulate(mean_squares_.begin(), mean_squares_.begin() + matrix_.rows, 1e-30F) /
                      static_cast<float>(matrix_.rows);
  if (!std::isfinite(floor)) return;
  compute.for_each_part(matrix_.rows, kPanelRows, [&](int first, int count, int) {
    std::vector<std::uint8_t> codes(columns_ + columns_ / kGroupColumns);
    for (int row = first; row < first + count; ++row)
      learn_row(row, gradient[row], 1 / std::sqrt(mean_squares_[row] + floor), rates, step, codes.data());
  });
}

void LatentMatrix::learn_row(int row, const float* gradient, float inverse_size, const Rates& rates, int step,
                             std::uint8_t* codes) {
  std::int16_t* const latents = &latents_[static_cast<std::size_t>(row) * columns_];
  std::uint8_t* const group_bytes = codes + columns_;
  std::array<float, kGroupColumns> squares{};
  std::array<float, kGroupColumns> slopes{};
  for (int first = 0; first < columns_; first += kGroupColumns) {
    for (int i = 0; i < kGroupColumns; ++i) {
      const float latent = latents[first + i];
      squares[i] += latent * latent;
      slopes[i] += latent * gradient[first + i];
    }
  }
  const float typical =
      std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0F) / static_cast<float>(columns_));
  for (int first = 0; first < columns_; first += kGroupColumns) {
    const std::uint8_t byte = group_bytes[first / kGroupColumns] =
        byte_in(matrix_, panel_of(row), row, first / kGroupColumns);
    const Grid grid = Grid::of(matrix_.width, kFineness, byte);
    const float rate = (rates.in_steps * grid.step + rates.in_weights * typical) * inverse_size;
    const float low = std::max<float>((static_cast<float>(grid.low) - kReach) * grid.step, -INT16_MAX);
    const float high = std::min<float>((static_cast<float>(grid.high) + kReach) * grid.step, INT16_MAX);
    const float inverse = 1 / std::max(grid.step, 1.0F);
    const int zero = grid.code(0);
    std::array<float, kGroupColumns> moved;
    for (int i = 0; i < kGroupColumns; ++i)
      moved[i] = within(latents[first + i] - rate * gradient[first + i], low, high);
    for (int i = 0; i < kGroupColumns; ++i) latents[first + i] = static_cast<std::int16_t>(whole(moved[i]));
    for (int i = 0; i < kGroupColumns; ++i)
      codes[first + i] = static_cast<std::uint8_t>(whole(moved[i] * inverse) + zero);
  }
  float scale = scale_in(panel_of(row), row);
  nudge(scale, std::accumulate(slopes.begin(), slopes.end(), 0.0F), mean_squares_[matrix_.rows + row],
        rates.of_scales, step);
  tensor::write_row(matrix_.width, row % kPanelRows, columns_, scale, codes, group_bytes, panel_of(row));
}

}  // namespace kinglet::quantize
