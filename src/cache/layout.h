// Derived from a CacheConfig: the size of each part of the KV cache, and the maximum attention distance.
#pragma once

#include <vector>

#include "cache/kv/head.h"

namespace kinglet::cache {

struct CacheLayout {
  // Refuses traits out of range.
  explicit CacheLayout(const CacheConfig& config);

  // The most old blocks that one head may hold in a cache of `bytes`, however high its retrieval score.
  int max_old_blocks(std::uint64_t bytes) const;
  // The recent blocks that each head has while nothing is compressed.
  int recent_blocks_within(std::uint64_t bytes) const;

  CachePolicy::Traits traits;
  int context;
  int trained_context;
  int max_distance;     // the cap on query-key distance, once the length has passed `trained_context`
  int rope_block_size;  // in tokens
  int rope_blocks;      // the most that near slots can span

  std::vector<HeadShape> heads;          // of all full-attention layers in order, without any blocks
  std::uint64_t header_bytes = 0;        // of all heads together
  std::uint64_t recent_block_bytes = 0;  //
  std::uint64_t old_block_bytes = 0;     //
  int max_channels = 0;                  // the largest padded head size
  int max_group = 0;
};

}  // namespace kinglet::cache
