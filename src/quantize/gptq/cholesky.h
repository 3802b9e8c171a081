// What errors in a row of weights cost, given the inputs that it meets.
//
// With H the sum of the inputs' outer products, an error e costs e H e. This holds L, with H = L L', whose
// column j depends only on the errors from j on. So the columns can be rounded from the last to the first,
// each making up for those before it. Groups are put in order of size, which leaves the largest the most
// help.
#pragma once

#include "train/compute/gemm.h"

namespace kinglet::quantize {

// Rows of weights are worked on side by side, as tiles of [column][kLanes].
constexpr int kLanes = 64;

class HessianCholesky {
 public:
  // Reads the lower triangle of `products`, which has the padded columns both ways. `damping` times a typical
  // channel's own product is added to each, so that what the samples never showed still counts.
  HessianCholesky(const train::ComputeContext& compute, train::Rows products, int columns, float damping);

  int size() const { return size_; }
  // The column that stands at this place.
  int column_at(int place) const {
    return groups_[place / kernels::kGroupColumns] * kernels::kGroupColumns + place % kernels::kGroupColumns;
  }
  // L's row up to the diagonal, and from there on its column.
  const float* line(int place) const { return factor_[place]; }

  // For each place of the group that starts at `first`: its line times the tile, over the places in [from,
  // to).
  void sum_group(int first, int from, int to, const float* tile, float* out) const;
  // Adds the same for one place to `out`. `part` is the tile from `from` on.
  void add_line(int place, int from, int to, const float* part, float* out) const;
  // Divides a tile by L.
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
