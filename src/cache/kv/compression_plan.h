// Decides what a cache will hold after it has been compressed: first the newest tokens get fewer 8-bit slots,
// and only when those are down to their least do old slots go, or favourite heads lose bits.
#pragma once

#include <span>
#include <vector>

#include "cache/layout.h"

namespace kinglet::cache {

struct CompressionPlan {
  explicit CompressionPlan(const CacheLayout& layout)
      : shares(layout.heads.size(), 1), shapes(layout.heads), old_slots(shapes.size()) {}

  // Call it once, with each head's KeyProfile::kRetrievalScore. Without it, all heads get equal shares.
  void share_by(std::span<const float> demands);

  std::vector<double> shares;  // of the old tier, by head
  // The heads most in demand, the most first. They keep all their slots at 8 bits while the others can spare
  // the bytes, since a fact that they miss is lost.
  std::vector<int> favourites;

  PositionMap position_map;
  std::vector<HeadShape> shapes;
  std::vector<int> old_slots;  // that each head keeps
};

// The length at which there is no more room.
int full_at(const CacheLayout& layout, const PositionMap& position_map, std::span<const Head> heads);

// These fill in `plan` for a cache of `bytes`, and allocate nothing.

// As a new cache would hold the first `length` tokens, none of which may have aged.
void plan_start(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& now, int length,
                CompressionPlan& plan);
// Without the tokens from `length` on, which have aged but are near and whole, or else start an epoch.
void plan_cut(const CacheLayout& layout, const PositionMap& now, std::span<const Head> heads, int length,
              CompressionPlan& plan);
// Losing nothing. False if that does not fit.
bool plan_same(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& now,
               std::span<const Head> heads, CompressionPlan& plan);
// With room for a step of further tokens.
void plan_room(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& now,
               std::span<const Head> heads, CompressionPlan& plan);

}  // namespace kinglet::cache
