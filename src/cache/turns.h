// The turns of one RoPE that a cache needs again and again, as write_turn() gives them, padded with zeros.
#pragma once

#include <vector>

#include "base/pages.h"
#include "cache/geometry.h"

namespace kinglet::cache {

class Turns {
 public:
  Turns(const graph::Graph& graph, int layer, const Geometry& geometry);
  static std::size_t bytes(const Geometry& geometry);

  // Makes of_epoch() valid for these positions. Those of the first trained context stay so; later ones last
  // for a trained context.
  void prepare(int first, int end);

  const float* of_epoch(int epoch) const { return row(kFixedRows + index_of(epoch)); }
  const float* none() const { return row(0); }
  // Where a query stands for the far and the pinned slots.
  const float* capped() const { return row(1); }

 private:
  static constexpr int kFixedRows = 2;

  int index_of(int epoch) const { return epoch < epochs_ ? epoch : epochs_ + epoch % epochs_; }
  float* row(int index) const { return rows_.as<float>() + index * channels_; }

  const graph::Graph& graph_;
  int layer_;
  int channels_;
  int epochs_;
  Pages rows_;             // so that an empty cache takes up no memory
  std::vector<int> held_;  // the epoch in each row
};

}  // namespace kinglet::cache
