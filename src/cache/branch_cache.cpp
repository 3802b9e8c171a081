#include "cache/branch_cache.h"

#include "base/error.h"
#include "cache/slots.h"

namespace kinglet::cache {

using kernels::blocks_for;
using kernels::kBlockSlots;

// Keys and values are stored by whole blocks, so the trunk's last one is copied unless it is full.
BranchCache::BranchCache(Design design, const Timeline& timeline, std::span<const Head> heads, int tokens)
    : design_(std::move(design)),
      geometry_(design_),
      timeline_(timeline),
      start_(timeline.length),
      end_(std::min(start_ + tokens, timeline.near_from + geometry_.trained)),
      heads_(heads.begin(), heads.end()),
      tails_(heads.size()),
      layers_(design_, geometry_, timeline_, heads_, tails_) {
  const int copied = timeline.recent_slots() % kBlockSlots;
  const int first = timeline.recent_slots() - copied;
  const auto blocks = static_cast<std::size_t>(blocks_for(copied + end_ - start_));
  memory_ = Pages(blocks * geometry_.recent_block_bytes);
  auto* next = memory_.as<std::uint8_t>();
  for (std::size_t index = 0; index < heads.size(); ++index) {
    const Tier shared = heads[index].recent();
    Tier own = shared;
    own.keys = next;
    own.values = own.keys + blocks * own.key_bytes();
    next = own.values + blocks * own.value_bytes();
    pack_blocks(shared.from(first), blocks_for(copied), own);
    tails_[index] = {own, first};
  }
  timeline_.samples = {};  // or attention would write sampled queries into the trunk
  layers_.prepare(timeline_);
}

void BranchCache::refuse() { fail(ErrorCode::kInternal, "a branch of a KV cache can only be extended"); }

CacheStatus BranchCache::status() const {
  return {.budget = memory_.bytes().size(),
          .bytes = blocks_for(timeline_.recent_slots() - tails_[0].first) * geometry_.recent_block_bytes,
          .compressed = timeline_.is_compressed(),
          .merged = timeline_.whole_from > 0};
}

void BranchCache::extend(int count) {
  timeline_.length += count;
  layers_.prepare(timeline_.length - count, timeline_.length);
}

void BranchCache::retract(int count) {
  const int slots = timeline_.recent_slots();
  for (const Tail& tail : tails_) wipe_slots(tail.tier, slots - count - tail.first, slots - tail.first);
  timeline_.length -= count;
}

int BranchCache::rewind(int length) {
  if (length < start_) refuse();
  retract(std::max(timeline_.length - length, 0));
  return timeline_.length;
}

}  // namespace kinglet::cache
