#include "train/tasks/draft/muon.h"

#include <cmath>

#include "base/error.h"

#include "train/compute/optimizer.h"

namespace kinglet::train {
namespace {

constexpr float kRate = 0.02F;
constexpr float kDecay = 0.1F;  // decoupled: multiplied by the learning rate
constexpr float kMomentumKept = 0.9F;
constexpr int kWarmUpSteps = 10;
constexpr int kRounds = 4;
// Each maps a singular value x to a x + b x^3 + c x^5, which raises small ones fast and keeps all below 1.2.
constexpr float kA = 3.4445F;
constexpr float kB = -4.7750F;
constexpr float kC = 2.0315F;
// The iteration diverges past 1.26, and 8-bit quantization could push a singular value that far.
constexpr double kMargin = 1.08;

double squares_of(const Gemm& gemm, const View& matrix) {
  double total = 0;
  for (int row = 0; row < matrix.rows; ++row) {
    float squares = 0;
    gemm.floats().dots(matrix.data[row], {matrix.data[row], false, 0, 1}, matrix.columns, &squares);
    total += squares;
  }
  return total;
}

}  // namespace

Muon::Muon(Gemm& gemm, const speculative::Shape& shape, Parameters start)
    : weights(std::move(start)),
      average(weights),
      momentum(shape),
      gemm_(gemm),
      gram_(tables_.make(shape.width, shape.width)),
      factor_(tables_.make(shape.width, shape.width)) {}

// The Gram matrix fits in gram_, since every matrix has the draft head's width as one of its sides.
void Muon::equalise(const View& matrix) {
  const bool is_tall = matrix.rows > matrix.columns;
  const View wide = is_tall ? matrix.transposed() : matrix;
  const View gram = {gram_, wide.rows, wide.rows};
  const View factor = {factor_, wide.rows, wide.rows};
  for (int round = 0; round < kRounds; ++round) {
    gemm_.multiply(wide, wide, gram_);
    gemm_.multiply(gram, gram, factor_);
    // The first iteration divides by a bound on the top singular value. A tight bound saves an iteration.
    const double bound = round == 0 ? std::pow(squares_of(gemm_, factor), 0.125) + 1e-6 : kMargin;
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

void Muon::update(Parameters& gradient) {
  double squares = 0;
  for (int part = 0; part < gradient.matrices(); ++part) squares += squares_of(gemm_, gradient.matrix(part));
  if (!std::isfinite(squares)) fail(ErrorCode::kInvalidArgument, "training diverged at step {}", steps + 1);
  const auto unit = static_cast<float>(1 / std::sqrt(squares + 1e-20));
  const auto step = static_cast<float>(++steps);
  const float rate = kRate * std::min(step / kWarmUpSteps, 1.0F);
  const float share = share_in_average(step);
  const auto for_each_part = [&](std::size_t first, std::size_t count, const auto& body) {
    gemm_.compute().for_each_part(static_cast<int>(count), 1 << 14, [&](int start, int size, int) {
      for (std::size_t i = first + start; i < first + start + size; ++i) body(i);
    });
  };
  float* const direction = gradient.numbers.data();
  for_each_part(0, gradient.numbers.size(), [&, unit, speed = momentum.numbers.data()](std::size_t i) {
    speed[i] = kMomentumKept * speed[i] + unit * direction[i];
    direction[i] = kMomentumKept * speed[i] + unit * direction[i];
  });
  const auto move = [&](const float* first, std::size_t count, float stride, float fading) {
    for_each_part(first - direction, count,
                  [=, weight = weights.numbers.data(), mean = average.numbers.data()](std::size_t i) {
                    weight[i] = fading * weight[i] - stride * direction[i];
                    mean[i] += share * (weight[i] - mean[i]);
                  });
  };
  for (int part = 0; part < gradient.matrices(); ++part) {
    const View matrix = gradient.matrix(part);
    equalise(matrix);
    const float tallness =
        std::max(static_cast<float>(matrix.rows) / static_cast<float>(matrix.columns), 1.0F);
    move(matrix.data[0], matrix.rows * matrix.data.stride, rate * std::sqrt(tallness), 1 - rate * kDecay);
  }
  for (float& slope : gradient.bias()) slope = std::copysign(1.0F, slope);
  move(gradient.bias().data(), gradient.bias().size(), rate / 4, 1);
}

}  // namespace kinglet::train
