#include "train/compute/weight_gradient.h"

#include <algorithm>
#include <cmath>

namespace kinglet::train {

WeightGradient::WeightGradient(const ComputeContext& compute, Gemm& gemm, int max_dim)
    : gemm_(gemm),
      buffer_{arena_.make(compute.capacity, max_dim)},
      norms_(compute.capacity),
      packed_inputs_(gemm.make_operand(max_dim, compute.capacity)) {}

Rows WeightGradient::load_inputs(int rows, int columns, FunctionRef<float(int row, float* input)> load) {
  buffer_ = {buffer_.data, rows, columns};
  gemm_.compute().for_each_row(rows, [&](int row, int) {
    norms_[row] = std::sqrt(load(row, buffer_.data[row]) + 1e-30F);
    const float inverse = 1 / norms_[row];
    for (float& value : std::span(buffer_.data[row], columns)) value *= inverse;
  });
  return buffer_.data;
}

void WeightGradient::pack_inputs() { gemm_.pack(buffer_.transposed(), packed_inputs_); }

Rows WeightGradient::load_gradients(Rows output_gradient, int outputs) {
  gemm_.compute().for_each_row(buffer_.rows, [&](int row, int) {
    std::transform(output_gradient[row], output_gradient[row] + outputs, buffer_.data[row],
                   [norm = norms_[row]](float grad) { return grad * norm; });
  });
  return buffer_.data;
}

void WeightGradient::multiply(int first_output, int count, Rows gradient) {
  gemm_.multiply(MatrixView{buffer_.data.from(0, first_output), buffer_.rows, count}.transposed(),
                 packed_inputs_, gradient);
}

}  // namespace kinglet::train
