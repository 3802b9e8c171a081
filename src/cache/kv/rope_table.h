// Caches the cosines and sines of one RoPE at position 0, at the maximum distance, and at the middle of each
// RoPE block. Rows are as write_rope_angles() gives them, padded with zeros.
#pragma once

#include <vector>

#include "base/pages.h"
#include "cache/layout.h"

namespace kinglet::cache {

class RopeTable {
 public:
  RopeTable(const graph::Graph& graph, int layer, const CacheLayout& layout);
  static std::size_t bytes(const CacheLayout& layout);

  // Makes of_rope_block() valid for these positions. The rows of the first trained context are permanent;
  // later ones are overwritten after a trained context.
  void prepare(int first, int end);

  const float* of_rope_block(int rope_block) const { return row(kFixedRows + index_of(rope_block)); }
  const float* at_zero() const { return row(0); }
  // The position given to a query when it attends to the far slots and the sinks.
  const float* at_max_distance() const { return row(1); }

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
  Pages rows_;                     // so that an empty cache takes up no memory
  std::vector<int> block_of_row_;  // the RoPE block in each row
};

}  // namespace kinglet::cache
