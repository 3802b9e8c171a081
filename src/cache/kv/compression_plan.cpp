#include "cache/kv/compression_plan.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/small_sort.h"

namespace kinglet::cache {
namespace {

using kernels::blocks_for;
using kernels::kBlockSlots;

constexpr int kMinRecent = 48;     // the newest tokens that keep 8 bits, if there is room
constexpr double kMinShare = 0.2;  // added to each head's retrieval score, normalized to mean 1
constexpr int kHeadsPerRetrievalHead = 8;
constexpr double kMinKept = 0.6;  // of the other heads' tokens, while a retrieval head has 8 bits

bool is_8_bit(const HeadShape& shape) { return shape.key_bits == 8 && shape.value_bits == 8; }

// The first `count` retrieval heads keep 8 bits if they still have them, which all do if `heads` is empty.
void set_bit_widths(const CacheLayout& layout, std::span<const Head> heads, std::size_t count,
                    CompressionPlan& plan) {
  for (HeadShape& shape : plan.shapes) {
    shape.key_bits = layout.traits.key_bits;
    shape.value_bits = layout.traits.value_bits;
  }
  for (const int head : std::span(plan.retrieval_heads).first(count)) {
    if (heads.empty() || is_8_bit(heads[head].shape))
      plan.shapes[head].key_bits = plan.shapes[head].value_bits = 8;
  }
}

int max_old_slots(std::span<const Head> heads) {
  return std::ranges::max(heads, {}, &Head::old_slots).old_slots();
}

std::uint64_t bytes_of(const CompressionPlan& plan) {
  std::uint64_t total = 0;
  for (const HeadShape& shape : plan.shapes) total += shape.bytes();
  return total;
}

// Gives each head old_slots(head), in as few blocks as hold them.
template <class Count>
void assign(CompressionPlan& plan, int recent_blocks, const Count& old_slots) {
  plan.position_map.recent_blocks = recent_blocks;
  for (std::size_t head = 0; head < plan.shapes.size(); ++head) {
    plan.old_slots[head] = old_slots(head);
    plan.shapes[head].old_blocks = blocks_for(plan.old_slots[head]);
    plan.shapes[head].recent_blocks = recent_blocks;
  }
}

// Slots freed by one compression. Each rewrites the whole cache and ends a pass, so large caches free more.
int step_for(int free_slots) {
  const auto quarter = static_cast<int>(std::bit_floor(static_cast<unsigned>(free_slots))) / 4;
  return std::clamp(quarter, std::clamp(free_slots / 2, 1, 16), 256);
}

// Gives each head old blocks in proportion to its share, up to what it can fill (water-filling by bisection).
void share_blocks(const CacheLayout& layout, std::uint64_t bytes, std::span<const Head> heads, int aging,
                  int max_slots, CompressionPlan& plan) {
  const auto all_slots = [&](std::size_t head) {
    return std::min(heads[head].old_slots() + aging, max_slots);
  };
  const auto keeps_all = [&](std::size_t head) {
    return is_8_bit(plan.shapes[head]) && !is_8_bit(layout.heads[head]);
  };
  const auto min_kept = static_cast<int>(kMinKept * std::min(plan.position_map.aged, max_slots));
  for (std::size_t count = plan.retrieval_heads.size(); count > 0;) {
    assign(plan, plan.position_map.recent_blocks,
           [&](std::size_t head) { return keeps_all(head) ? all_slots(head) : min_kept; });
    if (bytes_of(plan) <= bytes) break;
    set_bit_widths(layout, heads, --count, plan);
  }
  const auto fill_to = [&](double level) {
    assign(plan, plan.position_map.recent_blocks, [&](std::size_t head) {
      // The small last term settles ties, so that heads with equal shares need not all move at once.
      const double weight = plan.shares[head] * (1 + 1e-7 * static_cast<double>(head));
      const auto blocks =
          static_cast<int>(std::min<double>(level * weight + 0.5, blocks_for(layout.context)));
      return keeps_all(head) ? all_slots(head) : std::min(all_slots(head), blocks * kBlockSlots);
    });
    return bytes_of(plan) <= bytes;
  };
  double low = 0;
  double high = blocks_for(layout.context) / kMinShare;
  for (int halving = 0; halving < 42; ++halving) (fill_to((low + high) / 2) ? low : high) = (low + high) / 2;
  fill_to(low);
}

}  // namespace

void CompressionPlan::set_retrieval_scores(std::span<const float> scores) {
  std::ranges::transform(scores, shares.begin(),
                         [](float score) { return score > 0 ? std::min(score, 1.0F) : 0.0; });
  const double mean =
      std::accumulate(shares.begin(), shares.end(), 1e-30) / static_cast<double>(shares.size());
  for (double& share : shares) share = kMinShare + share / mean;
  retrieval_heads.resize(shares.size());
  std::iota(retrieval_heads.begin(), retrieval_heads.end(), 0);
  heap_sort(retrieval_heads, [&](int head) { return std::pair(-shares[head], head); });
  retrieval_heads.resize(shares.size() / kHeadsPerRetrievalHead);
}

int full_at(const CacheLayout& layout, const PositionMap& position_map, std::span<const Head> heads) {
  const int recent_slots =
      std::min(position_map.recent_blocks * kBlockSlots, layout.context - max_old_slots(heads));
  return std::min(position_map.aged + recent_slots, position_map.is_capped()
                                                        ? position_map.near_from + layout.max_distance
                                                        : layout.trained_context);
}

void plan_uncompressed(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& current, int length,
                       CompressionPlan& plan) {
  plan.position_map = {.length = length, .sinks = current.sinks, .reply_from = current.reply_from};
  set_bit_widths(layout, {}, plan.retrieval_heads.size(), plan);
  assign(plan, layout.recent_blocks_within(bytes), [](std::size_t /*head*/) { return 0; });
}

void plan_truncation(const CacheLayout& layout, const PositionMap& current, std::span<const Head> heads,
                     int length, CompressionPlan& plan) {
  plan.position_map = current;
  plan.position_map.length = length;
  plan.position_map.aged = length - current.sinks;
  plan.position_map.intact_from = std::min(current.intact_from, length);
  plan.position_map.samples = {};
  set_bit_widths(layout, heads, plan.retrieval_heads.size(), plan);
  const int run = (length - current.near_from) / layout.rope_block_size;
  assign(plan, current.recent_blocks, [&](std::size_t index) {
    const Head& head = heads[index];
    const std::uint8_t* offsets = head.slot_field(SlotField::kOffset);
    const std::uint8_t* end = std::lower_bound(
        offsets + head.run_ends()[run], offsets + head.run_ends()[run + 1], length % layout.rope_block_size);
    return static_cast<int>(end - offsets);
  });
}

bool plan_lossless(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& current,
                   std::span<const Head> heads, CompressionPlan& plan) {
  plan.position_map = current;
  set_bit_widths(layout, heads, plan.retrieval_heads.size(), plan);
  const auto all = [&](std::size_t head) { return heads[head].old_slots(); };
  assign(plan, 0, all);
  const std::uint64_t taken = bytes_of(plan) - layout.header_bytes;
  if (layout.header_bytes + taken > bytes) return false;
  const int recent_blocks = layout.recent_blocks_within(bytes - taken);
  assign(plan, recent_blocks, all);
  return current.recent_slots() <= recent_blocks * kBlockSlots &&
         current.recent_slots() + max_old_slots(heads) <= layout.context &&
         max_old_slots(heads) <= layout.max_old_blocks(bytes) * kBlockSlots;
}

void plan_compression(const CacheLayout& layout, std::uint64_t bytes, const PositionMap& current,
                      std::span<const Head> heads, CompressionPlan& plan) {
  const int max_blocks = layout.recent_blocks_within(bytes);
  const int free_slots = std::min(max_blocks * kBlockSlots, layout.context) - current.sinks;
  const int step = step_for(free_slots);
  const int min_recent = std::min(kMinRecent, free_slots / 4);
  const int min_blocks = std::min(blocks_for(current.sinks + min_recent + step), max_blocks);

  plan.position_map = current;
  set_bit_widths(layout, heads, plan.retrieval_heads.size(), plan);
  if (current.is_capped() || current.length >= layout.trained_context)
    plan.position_map.near_from =
        std::max(current.near_from,
                 kernels::round_up(current.length + step - layout.max_distance, layout.rope_block_size));
  int max_recent =
      std::min(current.recent_slots(), current.sinks + current.length - plan.position_map.near_from);
  // The context limit forces evictions whatever the budget, so the policy needs old slots to choose from.
  if (current.recent_slots() + max_old_slots(heads) + step > layout.context)
    max_recent = std::min(max_recent, current.sinks + (layout.context - current.sinks - step) / 2);

  for (int blocks = std::clamp(blocks_for(max_recent + step), min_blocks, max_blocks);; --blocks) {
    const int recent = std::min(max_recent, blocks * kBlockSlots - step);
    const int aging = current.recent_slots() - recent;
    const int max_slots =
        std::min(layout.context - step - recent, layout.max_old_blocks(bytes) * kBlockSlots);
    plan.position_map.aged = current.aged + aging;
    plan.position_map.exact_rewind_from =
        plan.position_map.is_compressed() ? std::max(current.exact_rewind_from, current.length) : 0;
    assign(plan, blocks,
           [&](std::size_t head) { return std::min(heads[head].old_slots() + aging, max_slots); });
    if (bytes_of(plan) <= bytes) return;
    if (blocks == min_blocks) return share_blocks(layout, bytes, heads, aging, max_slots, plan);
  }
}

}  // namespace kinglet::cache
