#include "train/tasks/draft/muon.h"

#include <cmath>

namespace kinglet::train {
namespace {

constexpr float kRate = 0.02F;
constexpr float kWeightDecay = 0.1F;  // decoupled: multiplied by the learning rate
constexpr float kMomentum = 0.9F;
constexpr int kWarmUpSteps = 10;
constexpr int kNewtonSchulzSteps = 4;
// Each maps a singular value x to a x + b x^3 + c x^5, which raises small ones fast and keeps all below 1.2.
constexpr float kA = 3.4445F;
constexpr float kB = -4.7750F;
constexpr float kC = 2.0315F;
// The iteration diverges past 1.26, and 8-bit quantization could push a singular value that far.
constexpr double kMargin = 1.08;

double sum_of_squares(const Gemm& gemm, const MatrixView& matrix) {
  double total = 0;
  for (int row = 0; row < matrix.rows; ++row)
    total += tensor::dot(gemm.floats(), matrix.data[row], matrix.data[row], matrix.columns);
  return total;
}

}  // namespace

Muon::Muon(Gemm& gemm, const speculative::Shape& shape)
    : gemm_(gemm),
      shape_(shape),
      gram_(arena_.make(shape.width, shape.width)),
      factor_(arena_.make(shape.width, shape.width)) {}

// The Gram matrix fits in gram_, since every matrix has the draft head's width as one of its sides.
void Muon::orthogonalize(const MatrixView& matrix) {
  const bool is_tall = matrix.rows > matrix.columns;
  const MatrixView wide = is_tall ? matrix.transposed() : matrix;
  const MatrixView gram = {gram_, wide.rows, wide.rows};
  const MatrixView factor = {factor_, wide.rows, wide.rows};
  for (int iteration = 0; iteration < kNewtonSchulzSteps; ++iteration) {
    gemm_.multiply(wide, wide, gram_);
    gemm_.multiply(gram, gram, factor_);
    // The first iteration divides by a bound on the top singular value. A tight bound saves an iteration.
    const double bound = iteration == 0 ? std::pow(sum_of_squares(gemm_, factor), 0.125) + 1e-6 : kMargin;
    const auto linear = static_cast<float>(kA / bound);
    const auto cubic = static_cast<float>(kB / std::pow(bound, 3));
    const auto quintic = static_cast<float>(kC / std::pow(bound, 5));
    gemm_.compute().for_each_row(wide.rows, [&](int row, int) {
      for (int i = 0; i < wide.rows; ++i) factor_[row][i] = cubic * gram_[row][i] + quintic * factor_[row][i];
      factor_[row][row] += linear;
    });
    if (is_tall) {
      gemm_.multiply(matrix, factor, matrix.data);
    } else {
      gemm_.multiply(factor, matrix.transposed(), matrix.data);
    }
  }
}

bool Muon::update(OptimizerState& state, std::span<float> gradient, int step_number,
                  FunctionRef<void()> on_matrix) {
  const Parameters parts(shape_, gradient);
  double squares = 0;
  for (const MatrixView& matrix : parts.matrices) squares += sum_of_squares(gemm_, matrix);
  if (!std::isfinite(squares)) return false;
  const auto inverse_norm = static_cast<float>(1 / std::sqrt(squares + 1e-20));
  const auto step = static_cast<float>(step_number);
  const float rate = kRate * std::min(step / kWarmUpSteps, 1.0F);
  const float average_weight = averaging_weight(step);
  const auto for_each_weight = [&](std::size_t first, std::size_t count, const auto& body) {
    gemm_.compute().for_each_chunk(static_cast<int>(count), 1 << 14, [&](int start, int size, int) {
      for (std::size_t i = first + start; i < first + start + size; ++i) body(i);
    });
  };
  float* const direction = gradient.data();
  for_each_weight(0, gradient.size(), [&, inverse_norm, velocity = state.momentum.data()](std::size_t i) {
    velocity[i] = kMomentum * velocity[i] + inverse_norm * direction[i];
    direction[i] = kMomentum * velocity[i] + inverse_norm * direction[i];
  });
  const auto apply_update = [&](const float* first, std::size_t count, float step_size, float decay) {
    for_each_weight(first - direction, count,
                    [=, weight = state.weights.data(), mean = state.average.data()](std::size_t i) {
                      weight[i] = decay * weight[i] - step_size * direction[i];
                      mean[i] += average_weight * (weight[i] - mean[i]);
                    });
  };
  for (const MatrixView& matrix : parts.matrices) {
    orthogonalize(matrix);
    const float aspect_ratio =
        std::max(static_cast<float>(matrix.rows) / static_cast<float>(matrix.columns), 1.0F);
    apply_update(matrix.data[0], matrix.rows * matrix.data.stride, rate * std::sqrt(aspect_ratio),
                 1 - rate * kWeightDecay);
    on_matrix();
  }
  for (float& grad : parts.bias) grad = std::copysign(1.0F, grad);
  apply_update(parts.bias.data(), parts.bias.size(), rate / 4, 1);
  return true;
}

}  // namespace kinglet::train
