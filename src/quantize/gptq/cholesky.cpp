#include "quantize/gptq/cholesky.h"

#include <cmath>
#include <numeric>

#include "base/error.h"

namespace kinglet::quantize {
namespace {

using kernels::kGroupColumns;

constexpr int kAttempts = 8;

}  // namespace

HessianCholesky::HessianCholesky(const train::ComputeContext& compute, train::Rows products, int columns,
                                 float damping)
    : compute_(compute),
      size_(kernels::round_up(columns, kernels::kPairColumns)),
      groups_(size_ / kGroupColumns),
      factor_(tables_.make(size_, size_)) {
  std::vector<double> sizes(groups_.size());
  for (int column = 0; column < size_; ++column) sizes[column / kGroupColumns] += products[column][column];
  if (std::isfinite(std::accumulate(sizes.begin(), sizes.end(), 0.0))) {
    std::iota(groups_.begin(), groups_.end(), 0);
    std::ranges::sort(groups_, {}, [&](int group) { return std::pair(sizes[group], group); });
    // The median, since a few channels can outweigh all the others.
    const double typical = sizes[groups_[(size_ - 1 - columns / 2) / kGroupColumns]] / kGroupColumns;
    auto ridge = static_cast<float>(std::max({typical * damping, sizes[groups_.back()] * 1e-9, 1e-20}));
    // Rounding errors can make a nearly singular matrix fail to factorize, so retry with more damping.
    for (int attempt = 0; attempt < kAttempts; ++attempt, ridge *= 10) {
      arrange(products, ridge);
      if (factorise()) return;
    }
  }
  fail(ErrorCode::kDamaged, "the model's activations overflow, so its weights are damaged");
}

void HessianCholesky::arrange(train::Rows products, float ridge) {
  compute_.for_each_part(size_, kGroupColumns, [&](int top, int, int) {
    for (int left = 0; left <= top; left += kGroupColumns) {
      const int down = column_at(top);
      const int across = column_at(left);
      for (int i = 0; i < kGroupColumns; ++i) {
        for (int j = 0; j < kGroupColumns; ++j)
          factor_[top + i][left + j] =
              down >= across ? products[down + i][across + j] : products[across + j][down + i];
      }
    }
    for (int place = top; place < top + kGroupColumns; ++place) factor_[place][place] += ridge;
  });
}

// Blocked left-looking Cholesky factorization, kLanes columns at a time.
bool HessianCholesky::factorise() {
  std::vector<float> earlier(static_cast<std::size_t>(size_) * kLanes);
  for (int first = 0; first < size_; first += kLanes) {
    for (int place = 0; place < first; ++place)
      std::transform(factor_[place] + first, factor_[place] + first + kLanes, &earlier[place * kLanes],
                     std::negate());
    compute_.for_each_part(first == 0 ? 0 : size_ - first, kLanes, [&](int row, int count, int) {
      compute_.floats().product({factor_[first + row],
                                 factor_.stride,
                                 1,
                                 {earlier.data(), kLanes},
                                 factor_.from(first + row, first).out(),
                                 count,
                                 first,
                                 kLanes,
                                 true});
    });
    if (!factorise_corner(first)) return false;
    compute_.for_each_part(size_ - first - kLanes, kLanes,
                           [&](int row, int, int) { solve_below(first, first + kLanes + row); });
  }
  return true;
}

bool HessianCholesky::factorise_corner(int first) {
  const train::Rows corner = factor_.from(first, first);
  for (int i = 0; i < kLanes; ++i) {
    for (int j = 0; j <= i; ++j) {
      double rest = corner[i][j];
      for (int k = 0; k < j; ++k) rest -= double{corner[i][k]} * corner[j][k];
      if (i == j && !(rest > 1e-30)) return false;
      corner[j][i] = corner[i][j] = static_cast<float>(i == j ? std::sqrt(rest) : rest / corner[j][j]);
    }
  }
  return true;
}

void HessianCholesky::solve_below(int first, int row) {
  float tile[kLanes][kLanes];
  for (int column = 0; column < kLanes; ++column) {
    const int place = first + column;
    float known[kLanes] = {};
    add_line(place, first, place, tile[0], known);
    for (int lane = 0; lane < kLanes; ++lane) {
      float& entry = factor_[row + lane][place];
      factor_[place][row + lane] = tile[column][lane] = entry = (entry - known[lane]) / factor_[place][place];
    }
  }
}

void HessianCholesky::sum_group(int first, int from, int to, const float* tile, float* out) const {
  std::fill_n(out, kGroupColumns * kLanes, 0.0F);
  if (from == to) return;
  compute_.floats().product({factor_[first] + from,
                             factor_.stride,
                             1,
                             {tile + from * kLanes, kLanes},
                             {out, kLanes},
                             kGroupColumns,
                             to - from,
                             kLanes});
}

void HessianCholesky::add_line(int place, int from, int to, const float* part, float* out) const {
  if (from < to)
    compute_.floats().add_weighted(factor_[place] + from, {part, false, kLanes, to - from}, kLanes, out);
}

void HessianCholesky::whiten(float* tile) const {
  float known[kGroupColumns][kLanes];
  for (int first = 0; first < size_; first += kGroupColumns) {
    sum_group(first, 0, first, tile, known[0]);
    for (int place = first; place < first + kGroupColumns; ++place) {
      float* const values = tile + place * kLanes;
      add_line(place, first, place, tile + first * kLanes, known[place - first]);
      const float inverse = 1 / factor_[place][place];
      for (int lane = 0; lane < kLanes; ++lane)
        values[lane] = (values[lane] - known[place - first][lane]) * inverse;
    }
  }
}

}  // namespace kinglet::quantize
