#include "quantize/distill/whitener.h"

#include <cmath>

#include "train/random.h"

namespace kinglet::quantize {
namespace {

constexpr int kColumnsPerDirection = 4;
constexpr int kTaskRows = 48;
constexpr int kTaskColumns = 64;
constexpr float kDecay = 0.8F;

}  // namespace

Whitener::Whitener(int columns, float power)
    : columns_(columns),
      rank_(std::clamp(columns / kColumnsPerDirection, 1, kMaxRank)),
      power_(power),
      state_(static_cast<std::size_t>(kParts) * rank_ * columns) {
  std::mt19937_64 rng = train::random_stream(0, 0);
  const float size = 1 / std::sqrt(static_cast<float>(columns));
  for (float& value : std::span(part(kDirections).data, rank_ * columns))
    value = rng() % 2 == 0 ? size : -size;
}

void Whitener::apply(const train::ComputeContext& compute, train::Rows rows, int count, train::Rows scratch,
                     bool updates) {
  const kernels::FloatKernels& floats = compute.floats();
  const auto rank = static_cast<std::size_t>(rank_);
  std::vector<float> transposed(rank * columns_);
  for (std::size_t i = 0; i < rank; ++i) {
    for (int column = 0; column < columns_; ++column)
      transposed[column * rank + i] = part(kDirections)[static_cast<int>(i)][column];
  }
  compute.for_each_chunk(count, kTaskRows, [&](int first, int part_size, int) {
    floats.gemm({rows[first],
                 rows.stride,
                 1,
                 {transposed.data(), rank},
                 scratch.from(first, 0).out(),
                 part_size,
                 columns_,
                 rank_});
  });
  if (updates) {
    for (float& value : std::span(part(kProducts).data, rank * columns_)) value *= kDecay;
    compute.for_each_chunk(columns_, kTaskColumns, [&](int first, int part_size, int) {
      floats.gemm({scratch.data, 1, scratch.stride, rows.from(0, first).in(),
                   part(kProducts).from(0, first).out(), rank_, count, part_size, true});
    });
  }
  compute.for_each_chunk(count, kTaskRows, [&](int first, int part_size, int) {
    floats.gemm({scratch[first], scratch.stride, 1, part(kCorrections).in(), rows.from(first, 0).out(),
                 part_size, rank_, columns_, true});
  });
  if (updates) update_directions(floats);
}

// One step of subspace iteration: Gram-Schmidt on the products. Each residual's norm is its variance.
void Whitener::update_directions(const kernels::FloatKernels& floats) {
  const train::Rows directions = part(kDirections);
  std::array<float, kMaxRank> variances{};
  std::array<float, kMaxRank> projections{};
  std::vector<float> residual(columns_);
  const auto residual_norm = [&] {
    return std::sqrt(tensor::dot(floats, residual.data(), residual.data(), columns_));
  };
  for (int i = 0; i < rank_; ++i) {
    std::copy_n(part(kProducts)[i], columns_, residual.begin());
    const float full_norm = residual_norm();
    const kernels::LowRankRows previous = {directions.data, false, directions.stride, i};
    for (int sweep = 0; sweep < 2 && i > 0; ++sweep) {  // the second removes the first's rounding error
      floats.dots(residual.data(), previous, columns_, projections.data());
      std::ranges::transform(projections, projections.begin(), std::negate());
      floats.add_weighted(projections.data(), previous, columns_, residual.data());
    }
    const float norm = residual_norm();
    if (!(norm > 1e-5F * full_norm + 1e-18F)) continue;  // the data has no new direction here
    variances[i] = norm;
    std::ranges::transform(residual, directions[i], [&](float value) { return value / norm; });
  }
  const float min_variance =
      std::max(std::ranges::min(std::span(variances).first(rank_)), 1e-4F * variances[0]);
  for (int i = 0; i < rank_; ++i) {
    const float correction =
        variances[i] > min_variance ? std::pow(min_variance / variances[i], power_) - 1 : 0;
    std::transform(directions[i], directions[i] + columns_, part(kCorrections)[i],
                   [&](float value) { return value * correction; });
  }
}

}  // namespace kinglet::quantize
