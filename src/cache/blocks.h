// The memory of one layer's cache: for each key head, a run of key blocks and a run of value blocks.
// Attention reads each run from start to end.
#pragma once

#include <algorithm>

#include "base/pages.h"
#include "graph/modules.h"

namespace kinglet::cache {

class Blocks {
 public:
  Blocks(int heads, int slots, std::size_t block_bytes)
      : block_bytes_(block_bytes),
        run_bytes_(bytes(1, slots, block_bytes) / 2),
        pages_(bytes(heads, slots, block_bytes)) {}

  static std::size_t bytes(int heads, int slots, std::size_t block_bytes) {
    return 2 * block_bytes * heads * ((slots + kernels::kBlockSlots - 1) / kernels::kBlockSlots);
  }

  // The block that holds `slot`.
  std::uint8_t* keys(int head, int slot) const {
    return pages_.as<std::uint8_t>() + 2 * run_bytes_ * head + slot / kernels::kBlockSlots * block_bytes_;
  }
  std::uint8_t* values(int head, int slot) const { return keys(head, slot) + run_bytes_; }

  // `visible` is room for kQueryTile counts.
  kernels::Segment segment(const graph::Queries& queries, int index, int channels, int* visible,
                           kernels::Strided<float> partials) const {
    const int first = index * kernels::kSegmentSlots;
    for (int query = 0; query < queries.count; ++query) {
      visible[query] = std::clamp(queries.positions[query] + 1 - first, 0, kernels::kSegmentSlots);
    }
    return {keys(queries.head, first),
            values(queries.head, first),
            channels,
            queries.count,
            visible,
            queries.values,
            queries.scales,
            queries.sums,
            partials};
  }

 private:
  std::size_t block_bytes_;
  std::size_t run_bytes_;
  Pages pages_;
};

// Makes a query's scores exponents of 2.
inline float score_scale(const graph::AttentionShape& shape) { return shape.scale * 1.44269504F; }

}  // namespace kinglet::cache
