#include "train/weight_gradient.h"

#include <algorithm>
#include <cmath>

namespace kinglet::train {

WeightGradient::WeightGradient(const Machine& machine, Algebra& algebra, int widest)
    : algebra_(algebra), taken_{tables_.make(machine.capacity, widest)}, lengths_(machine.capacity) {}

Rows WeightGradient::take_inputs(int rows, int columns, FunctionRef<float(int row, float* input)> load) {
  taken_ = {taken_.data, rows, columns};
  algebra_.machine().for_each_row(rows, [&](int row, int) {
    lengths_[row] = std::sqrt(load(row, taken_.data[row]) + 1e-30F);
    const float inverse = 1 / lengths_[row];
    for (float& value : std::span(taken_.data[row], columns)) value *= inverse;
  });
  return taken_.data;
}

void WeightGradient::pack_inputs() { algebra_.pack(taken_.transposed(), channels_); }

Rows WeightGradient::take_slopes(Rows output_gradient, int outputs) {
  algebra_.machine().for_each_row(taken_.rows, [&](int row, int) {
    std::transform(output_gradient[row], output_gradient[row] + outputs, taken_.data[row],
                   [length = lengths_[row]](float slope) { return slope * length; });
  });
  return taken_.data;
}

void WeightGradient::multiply(int first_output, int count, Rows gradient) {
  algebra_.multiply(View{taken_.data.from(0, first_output), taken_.rows, count}.transposed(), channels_,
                    gradient);
}

}  // namespace kinglet::train
