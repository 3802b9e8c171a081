#include "tensor/head_scan.h"

#include <cstring>

namespace kinglet::tensor {
namespace {

using FourFloats [[gnu::vector_size(16)]] = float;

// Inline, since a call of a kernel for each panel would cost more than its work.
float largest_in_panel(const float* scores, const float* biases) {
  const auto sum_at = [&](int first) {
    FourFloats score;
    FourFloats bias;
    std::memcpy(&score, scores + first, sizeof score);
    std::memcpy(&bias, biases + first, sizeof bias);
    return score + bias;
  };
  const auto larger = [](FourFloats a, FourFloats b) { return a > b ? a : b; };
  const FourFloats four = larger(larger(sum_at(0), sum_at(4)), larger(sum_at(8), sum_at(12)));
  return std::max(std::max<float>(four[0], four[1]), std::max<float>(four[2], four[3]));
}

}  // namespace

Work HeadScan::work_for(const Matrix& head) const {
  Work work = matrix.work_for(1);
  work.bytes += sizeof(float) * matrix.rows;
  return work += head.row_slice(0, kept_panels() * kernels::kPanelRows).work_for(1);
}

void HeadScan::set_input(const kernels::FloatKernels& floats, const QuantizedLinear& linear, int row,
                         const float* x, int worker) const {
  float* const centered = linear.scratch(worker).row();
  floats.add(x, offsets, matrix.columns, centered);
  linear.set(row, centered, worker);
}

void HeadScan::scan(const QuantizedLinear& linear, int rows, FunctionRef<float*(int row)> maxima) const {
  Tiling tiling = linear.tiling();
  tiling.add(matrix);
  linear.for_each_task(tiling, [&](const Task& task, int worker) {
    for (int index = 0; index < task.panels; ++index)
      __builtin_prefetch(biases + (task.first_panel + index * task.spacing) * kernels::kPanelRows);
    const Rows tile = linear.multiply(matrix, task, worker);
    for (int row = 0; row < rows; ++row) {
      float* const out = maxima(row);
      for (int index = 0; out != nullptr && index < task.panels; ++index) {
        const int panel = task.first_panel + index * task.spacing;
        out[panel] =
            largest_in_panel(tile[row] + index * kernels::kPanelRows, biases + panel * kernels::kPanelRows);
      }
    }
  });
}

// A histogram, since a heap of so many would take a tenth of a small model's step.
float HeadScan::threshold(const kernels::FloatKernels& floats, const float* maxima) const {
  constexpr int kBins = 1024;
  const std::span values(maxima, matrix.panel_count());
  const float top = floats.largest(maxima, matrix.panel_count());
  const float bins_per_logit = (kBins - 1) / std::max(top - std::ranges::min(values), 1e-6F);
  std::array<std::uint16_t, kBins> counts{};
  for (const float value : values) {
    if (const float bin = (top - value) * bins_per_logit; bin >= 0 && bin < kBins)
      ++counts[static_cast<int>(bin)];
  }
  int bins = 0;
  for (int count = 0; bins < kBins && count < kept_panels(); ++bins) count += counts[bins];
  return top - static_cast<float>(bins) / bins_per_logit;
}

}  // namespace kinglet::tensor
