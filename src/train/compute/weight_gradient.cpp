#include "train/compute/weight_gradient.h"

#include <algorithm>
#include <cmath>

namespace kinglet::train {

WeightGradient::WeightGradient(const ComputeContext& compute, Gemm& gemm, int widest)
    : gemm_(gemm), taken_{tables_.make(compute.capacity, widest)}, lengths_(compute.capacity) {}

Rows WeightGradient::take_inputs(int rows, int columns, FunctionRef<float(int row, float* input)> load) {
  taken_ = {taken_.data, rows, columns};
  gemm_.compute().for_each_row(rows, [&](int row, int) {
    lengths_[row] = std::sqrt(load(row, taken_.data[row]) + 1e-30F);
    const float inverse = 1 / lengths_[row];
    for (float& value : std::span(taken_.data[row], columns)) value *= inverse;
  });
  return taken_.data;
}

void WeightGradient::pack_inputs() { gemm_.pack(taken_.transposed(), channels_); }

Rows WeightGradient::take_gradients(Rows output_gradient, int outputs) {
  gemm_.compute().for_each_row(taken_.rows, [&](int row, int) {
    std::transform(output_gradient[row], output_gradient[row] + outputs, taken_.data[row],
                   [length = lengths_[row]](float slope) { return slope * length; });
  });
  return taken_.data;
}

void WeightGradient::multiply(int first_output, int count, Rows gradient) {
  gemm_.multiply(View{taken_.data.from(0, first_output), taken_.rows, count}.transposed(), channels_,
                 gradient);
}

}  // namespace kinglet::train
