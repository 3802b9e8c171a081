#include "quantize/distill/whitener.h"

#include <cmath>

#include "train/random.h"

namespace kinglet::quantize {
namespace {

constexpr int kColumnsForDirection = 4;
constexpr int kTaskRows = 48;
constexpr int kTaskColumns = 64;
constexpr float kMemory = 0.8F;

float length_of(const kernels::FloatKernels& floats, const float* x, int count) {
  float square = 0;
  floats.dots(x, {x, false, 0, 1}, count, &square);
  return std::sqrt(square);
}

}  // namespace

Whitener::Whitener(int columns, float power)
    : columns_(columns),
      rank_(std::clamp(columns / kColumnsForDirection, 1, kMaxRank)),
      power_(power),
      state_(static_cast<std::size_t>(kParts) * rank_ * columns) {
  std::mt19937_64 random = train::random_stream(0, 0);
  const float size = 1 / std::sqrt(static_cast<float>(columns));
  for (float& value : std::span(part(kDirections).data, rank_ * columns))
    value = random() % 2 == 0 ? size : -size;
}

void Whitener::apply(const train::ComputeContext& compute, train::Rows rows, int count, train::Rows scratch,
                     bool learns) {
  const kernels::FloatKernels& floats = compute.floats();
  const auto rank = static_cast<std::size_t>(rank_);
  std::vector<float> upright(rank * columns_);
  for (std::size_t i = 0; i < rank; ++i) {
    for (int column = 0; column < columns_; ++column)
      upright[column * rank + i] = part(kDirections)[static_cast<int>(i)][column];
  }
  compute.for_each_part(count, kTaskRows, [&](int first, int some, int) {
    floats.product({rows[first],
                    rows.stride,
                    1,
                    {upright.data(), rank},
                    scratch.from(first, 0).out(),
                    some,
                    columns_,
                    rank_});
  });
  if (learns) {
    for (float& value : std::span(part(kProducts).data, rank * columns_)) value *= kMemory;
    compute.for_each_part(columns_, kTaskColumns, [&](int first, int some, int) {
      floats.product({scratch.data, 1, scratch.stride, rows.from(0, first).in(),
                      part(kProducts).from(0, first).out(), rank_, count, some, true});
    });
  }
  compute.for_each_part(count, kTaskRows, [&](int first, int some, int) {
    floats.product({scratch[first], scratch.stride, 1, part(kLosses).in(), rows.from(first, 0).out(), some,
                    rank_, columns_, true});
  });
  if (learns) find_directions(floats);
}

// One step of subspace iteration: Gram-Schmidt on the products. Each residual's norm is its variance.
void Whitener::find_directions(const kernels::FloatKernels& floats) {
  const train::Rows directions = part(kDirections);
  std::array<float, kMaxRank> variances{};
  std::array<float, kMaxRank> parts{};
  std::vector<float> rest(columns_);
  for (int i = 0; i < rank_; ++i) {
    std::copy_n(part(kProducts)[i], columns_, rest.begin());
    const float whole = length_of(floats, rest.data(), columns_);
    const kernels::Components earlier = {directions.data, false, directions.stride, i};
    for (int sweep = 0; sweep < 2 && i > 0; ++sweep) {  // the second removes the first's rounding error
      floats.dots(rest.data(), earlier, columns_, parts.data());
      std::ranges::transform(parts, parts.begin(), std::negate());
      floats.add_weighted(parts.data(), earlier, columns_, rest.data());
    }
    const float length = length_of(floats, rest.data(), columns_);
    if (!(length > 1e-5F * whole + 1e-18F)) continue;  // the data has no new direction here
    variances[i] = length;
    std::ranges::transform(rest, directions[i], [&](float value) { return value / length; });
  }
  const float level = std::max(std::ranges::min(std::span(variances).first(rank_)), 1e-4F * variances[0]);
  for (int i = 0; i < rank_; ++i) {
    const float loss = variances[i] > level ? std::pow(level / variances[i], power_) - 1 : 0;
    std::transform(directions[i], directions[i] + columns_, part(kLosses)[i],
                   [&](float value) { return value * loss; });
  }
}

}  // namespace kinglet::quantize
