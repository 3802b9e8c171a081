#include "speculative/draft_linear.h"

namespace kinglet::speculative {

DraftLinear::DraftLinear(const Target& target, const tensor::BatchLimits& limits)
    : target_(target), linear_(target.path, target.workers, target.threads, limits) {}

void DraftLinear::multiply(const tensor::Matrix& matrix, kernels::Strided<float> in, int rows,
                           kernels::Strided<float> out) {
  target_.work += matrix.work_for(rows);
  linear_.begin_forward(matrix, rows);
  for (int row = 0; row < rows; ++row) linear_.set(row, in.data + row * in.stride, 0);
  linear_.forward(std::array{tensor::QuantizedLinear::Output{matrix, nullptr, {out.data, out.stride}}});
}

void DraftLinear::multiply_panels(const tensor::Matrix& matrix, std::span<const int> panels,
                                  float* out) const {
  target_.work += matrix.row_slice(0, static_cast<int>(panels.size()) * kernels::kPanelRows).work_for(1);
  target_.workers.parallel_for(static_cast<int>(panels.size()), target_.threads, [&](int index, int worker) {
    const int first = panels[index] * kernels::kPanelRows;
    std::copy_n(linear_.multiply(matrix, {.first_panel = panels[index], .panels = 1}, worker).data,
                std::min(kernels::kPanelRows, matrix.rows - first), out + first);
  });
}

}  // namespace kinglet::speculative
