// The Cholesky factor of a linear layer's Hessian, for GPTQ.
//
// With H the sum of the inputs' outer products, an error e in a row of weights costs e H e'. With H = L L',
// element j of e L depends only on the errors from j on. So columns are quantized from last to first, each
// compensating for those already done. Column groups are sorted by their sum of H's diagonal, so that the
// largest go first and get the most compensation (act-order, by group).
#pragma once

#include "train/compute/gemm.h"

namespace kinglet::quantize {

// Rows of weights are processed kLanes at a time, as tiles of [column][kLanes].
constexpr int kLanes = 64;

class HessianCholesky {
 public:
  // Reads the lower triangle of `hessian`, a square of the padded column count. Adds `damping` times the
  // median diagonal entry to the diagonal, so that directions missing from the samples still count.
  HessianCholesky(const train::ComputeContext& compute, train::Rows products, int columns, float damping);

  int size() const { return size_; }
  // The original column at this index of the sorted order.
  int column_at(int place) const {
    return groups_[place / kernels::kGroupColumns] * kernels::kGroupColumns + place % kernels::kGroupColumns;
  }
  // Row `index` of L up to the diagonal, followed by the rest of column `index`.
  const float* line(int place) const { return factor_[place]; }

  // For each index of the group at `first`: its factor_row() times the tile, over the indices in [from, to).
  void sum_group(int first, int from, int to, const float* tile, float* out) const;
  // Adds the same product for one index to `out`. `part` is the tile from `from` on.
  void add_line(int place, int from, int to, const float* part, float* out) const;
  // Multiplies a tile by the inverse of L, by forward substitution.
  void whiten(float* tile) const;

 private:
  void arrange(train::Rows products, float ridge);
  bool factorise();
  bool factorise_corner(int first);
  void solve_below(int first, int row);

  train::ComputeContext compute_;
  int size_;
  std::vector<int> groups_;
  train::RowArena tables_;
  train::Rows factor_;
};

}  // namespace kinglet::quantize
