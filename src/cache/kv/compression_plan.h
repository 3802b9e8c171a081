// Plans the slots and bit widths that each head keeps after a compression. The 8-bit recent tier shrinks
// first. Only when it is at its minimum are old slots evicted, or retrieval heads quantized to fewer bits.
#pragma once

#include <span>
#include <vector>

#include "cache/layout.h"

namespace kinglet::cache {

struct CompressionPlan {
  explicit CompressionPlan(const CacheLayout& layout)
      : shares(layout.heads.size(), 1), shapes(layout.heads), old_slots(shapes.size()) {}

  // Call it once, with each head's KeyProfile::kRetrievalScore. Without it, all heads get equal shares.
  void set_retrieval_scores(std::span<const float> scores);

  std::vector<double> shares;  // of the old tier, by head
  // The heads with the highest retrieval scores, highest first. They keep all their slots at 8 bits while the
  // others can spare the bytes, since a fact that they miss is lost.
  std::vector<int> retrieval_heads;

  PositionMap position_map;
  std::vector<HeadShape> shapes;
  std::vector<int> old_slots;  // that each head keeps
};

// The length at which there is no more room.
int full_at(const CacheLayout& layout, const PositionMap& position_map, std::span<const Head> heads);

// These fill in `plan` for a cache of `bytes`, and allocate nothing.

// The first `length` tokens as a new cache would hold them. None of them may have left the recent tier.
void plan_uncompressed(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& current, int length,
                       CompressionPlan& plan);
// Drops the tokens from `length` on. `length` must lie among the near old slots, and either be at or after
// intact_from or start a RoPE block.
void plan_truncation(const CacheLayout& layout, const PositionMap& current, std::span<const Head> heads,
                     int length, CompressionPlan& plan);
// Keeps every slot. Returns false if that does not fit.
bool plan_lossless(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& current,
                   std::span<const Head> heads, CompressionPlan& plan);
// Compresses enough to make room for a step of further tokens: see step_for().
void plan_compression(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& current,
                      std::span<const Head> heads, CompressionPlan& plan);

}  // namespace kinglet::cache
