// The turns of one RoPE that a cache needs again and again, as write_rope_angles() gives them, padded with
// zeros.
#pragma once

#include <vector>

#include "base/pages.h"
#include "cache/layout.h"

namespace kinglet::cache {

class RopeTable {
 public:
  RopeTable(const graph::Graph& graph, int layer, const CacheLayout& layout);
  static std::size_t bytes(const CacheLayout& layout);

  // Makes of_rope_block() valid for these positions. Those of the first trained context stay so; later ones
  // last for a trained context.
  void prepare(int first, int end);

  const float* of_rope_block(int rope_block) const { return row(kFixedRows + index_of(rope_block)); }
  const float* none() const { return row(0); }
  // Where a query stands for the far and the pinned slots.
  const float* capped() const { return row(1); }

 private:
  static constexpr int kFixedRows = 2;

  int index_of(int rope_block) const {
    return rope_block < rope_blocks_ ? rope_block : rope_blocks_ + rope_block % rope_blocks_;
  }
  float* row(int index) const { return rows_.as<float>() + index * channels_; }

  const graph::Graph& graph_;
  int layer_;
  int channels_;
  int rope_blocks_;
  Pages rows_;             // so that an empty cache takes up no memory
  std::vector<int> held_;  // the epoch in each row
};

}  // namespace kinglet::cache
