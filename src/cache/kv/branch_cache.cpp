#include "cache/kv/branch_cache.h"

#include "base/error.h"
#include "cache/kv/slots.h"

namespace kinglet::cache {

using kernels::blocks_for;
using kernels::kBlockSlots;

// Keys and values are stored by whole blocks, so the trunk's last one is copied unless it is full.
BranchCache::BranchCache(CacheConfig config, const PositionMap& position_map, std::span<const Head> heads,
                         int tokens)
    : config_(std::move(config)),
      layout_(config_),
      position_map_(position_map),
      start_(position_map.length),
      end_(std::min(start_ + tokens, position_map.near_from + layout_.trained_context)),
      heads_(heads.begin(), heads.end()),
      tails_(heads.size()),
      layers_(config_, layout_, position_map_, heads_, tails_) {
  const int copied = position_map.recent_slots() % kBlockSlots;
  const int first = position_map.recent_slots() - copied;
  const auto blocks = static_cast<std::size_t>(blocks_for(copied + end_ - start_));
  memory_ = Pages(blocks * layout_.recent_block_bytes);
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
  position_map_.samples = {};  // or attention would write sampled queries into the trunk
  layers_.prepare(position_map_);
}

void BranchCache::fail_unsupported() {
  fail(ErrorCode::kInternal, "a branch of a KV cache can only be extended");
}

CacheStatus BranchCache::status() const {
  return {.budget = memory_.bytes().size(),
          .bytes = blocks_for(position_map_.recent_slots() - tails_[0].first) * layout_.recent_block_bytes,
          .compressed = position_map_.is_compressed(),
          .merged = position_map_.intact_from > 0};
}

void BranchCache::extend(int count) {
  position_map_.length += count;
  layers_.prepare(position_map_.length - count, position_map_.length);
}

void BranchCache::retract(int count) {
  const int slots = position_map_.recent_slots();
  for (const Tail& tail : tails_) wipe_slots(tail.tier, slots - count - tail.first, slots - tail.first);
  position_map_.length -= count;
}

int BranchCache::rewind(int length) {
  if (length < start_) fail_unsupported();
  retract(std::max(position_map_.length - length, 0));
  return position_map_.length;
}

}  // namespace kinglet::cache
