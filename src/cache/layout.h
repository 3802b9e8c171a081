// What follows from a design: the sizes of its parts, and how far back its queries look.
#pragma once

#include <vector>

#include "cache/kv/head.h"

namespace kinglet::cache {

struct CacheLayout {
  // Refuses traits out of range.
  explicit CacheLayout(const CacheConfig& design);

  // What one head may hold in a cache of `bytes`, however much it is in demand.
  int max_old_blocks(std::uint64_t bytes) const;
  // What each holds while nothing is compressed.
  int recent_blocks_within(std::uint64_t bytes) const;

  CachePolicy::Traits traits;
  int context;
  int trained;
  int reach;        // once the length has passed `trained`, no distance is greater
  int rope_block;   // in tokens
  int rope_blocks;  // the most that near slots can span

  std::vector<HeadShape> heads;          // of all layers in turn, without any blocks
  std::uint64_t header_bytes = 0;        // of all heads together
  std::uint64_t recent_block_bytes = 0;  //
  std::uint64_t old_block_bytes = 0;     //
  int widest = 0;                        // channels
  int largest_group = 0;
};

}  // namespace kinglet::cache
