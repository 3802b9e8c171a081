#include "cache/kv/head_attention.h"

#include "cache/kv/slots.h"

namespace kinglet::cache {
namespace {

using kernels::kBlockSlots;
using kernels::kSegmentSlots;

int block_start(int slot) { return slot / kBlockSlots * kBlockSlots; }

int segments_of(const HeadAttention::SlotRange& region) {
  return region.end > region.first ? (region.end - region.start + kSegmentSlots - 1) / kSegmentSlots : 0;
}

}  // namespace

void HeadAttention::set_query(const Codec& codec, int head_size, const float* query, const float* angles,
                              int index, graph::Queries& queries) const {
  codec.set_query(query, index, queries.uncapped);
  if (!position_map_.is_capped()) return;
  if (angles == nullptr) return codec.set_query(query, index, queries.capped);
  const int half = head_size / 2;
  alignas(64) float capped_query[kernels::kMaxChannels];
  alignas(64) float minus_sines[kernels::kMaxChannels / 2];
  for (int pair = 0; pair < half; ++pair) minus_sines[pair] = -angles[half + pair];
  path_.floats->rope(query, angles, minus_sines, half, capped_query);
  path_.floats->rope(capped_query, rope_table_.at_max_distance(), rope_table_.at_max_distance() + half, half,
                     capped_query);
  codec.set_query(capped_query, index, queries.capped);
}

std::array<HeadAttention::SlotRange, 4> HeadAttention::regions(int position) const {
  const int capped = position_map_.is_capped() ? position_map_.sinks : 0;
  const int far = head_.far_slots();
  return {{{false, true, 0, 0, capped},
           {true, true, 0, 0, far},
           {true, false, block_start(far), far, head_.old_slots()},
           {false, false, block_start(capped), capped, position_map_.slot_of(position) + 1}}};
}

int HeadAttention::segments(int position) const {
  int count = 0;
  for (const SlotRange& region : regions(position)) count += segments_of(region);
  return count;
}

graph::AttentionState::VisibleSlots HeadAttention::visible_slots(int position) const {
  const int old = head_.old_slots();
  const int recent = position_map_.slot_of(position) + 1;
  const Tier tier = head_.old();
  const std::size_t old_block = tier.key_bytes() + tier.value_bytes() + kBlockSlots;  // with the biases
  return {old + recent, (old * old_block + recent * head_.shape.recent_block_bytes()) / kBlockSlots};
}

HeadAttention::SlotRange HeadAttention::range_of(int segment, int position) const {
  const std::array<SlotRange, 4> all = regions(position);
  const SlotRange* region = all.data();
  for (; segment >= segments_of(*region); ++region) segment -= segments_of(*region);
  const int start = region->start + segment * kSegmentSlots;
  return {region->is_old, region->is_capped, start, std::max(start, region->first),
          std::min(start + kSegmentSlots, region->end)};
}

int HeadAttention::list_runs(const SlotRange& range, kernels::CenteredRun* runs) const {
  if (range.is_old && range.is_capped) {
    runs[0] = {kSegmentSlots, rope_table_.at_zero()};
    return 1;
  }
  int count = 0;
  const int tokens = layout_.rope_block_size;
  const std::int32_t* ends = head_.run_ends() + 1;
  for (int slot = range.first; slot < range.end; ++count) {
    int rope_block = 0;
    if (range.is_old) {
      const std::int32_t* end = std::upper_bound(ends, ends + layout_.rope_blocks, slot);
      rope_block = position_map_.near_from / tokens + static_cast<int>(end - ends);
      slot = *end;
    } else if (slot < position_map_.sinks && position_map_.is_compressed()) {
      rope_block = slot / tokens;
      slot = std::min((rope_block + 1) * tokens, position_map_.sinks);
    } else {
      rope_block = (slot + position_map_.aged) / tokens;
      slot = (rope_block + 1) * tokens - position_map_.aged;
    }
    runs[count] = {slot - range.start, rope_table_.of_rope_block(rope_block)};
  }
  return count;
}

HeadAttention::SlotRange HeadAttention::run(Kernel kernel, const graph::Queries& queries, int segment,
                                            kernels::Strided<float> out) const {
  const SlotRange range = range_of(segment, queries.positions[queries.count - 1]);
  if (range.is_old || tail_ == nullptr || range.end <= tail_->first) {
    run(kernel, queries, range, (range.is_old ? head_.old() : head_.recent()).from(range.start), out);
  } else if (range.start >= tail_->first) {
    run(kernel, queries, range, tail_->tier.from(range.start - tail_->first), out);
  } else {
    run_across_tail(kernel, queries, range, out);
  }
  return range;
}

// A kernel takes adjacent blocks, and splitting the segment would round differently, so the trunk's and the
// tail's blocks are gathered.
void HeadAttention::run_across_tail(Kernel kernel, const graph::Queries& queries, const SlotRange& range,
                                    kernels::Strided<float> out) const {
  const int channels = head_.shape.channels;
  const std::size_t key_bytes = kernels::kSegmentBlocks * kernels::integer_block_bytes(channels, 8);
  const Tier gathered{queries.scratch, queries.scratch + key_bytes, channels};
  const int shared = tail_->first - range.start;
  pack_blocks(head_.recent().from(range.start), kernels::blocks_for(shared), gathered);
  pack_blocks(tail_->tier, kernels::blocks_for(range.end - tail_->first), gathered.from(shared));
  run(kernel, queries, range, gathered, out);
}

void HeadAttention::run(Kernel kernel, const graph::Queries& queries, const SlotRange& range,
                        const Tier& blocks, kernels::Strided<float> out) const {
  int visible[kernels::kQueryTile];
  for (int query = 0; query < queries.count; ++query) {
    const int own_end = position_map_.slot_of(queries.positions[query]) + 1;
    const int end = range.is_old || range.is_capped ? range.end : std::min(range.end, own_end);
    visible[query] = std::max(end - range.start, 0);
  }
  kernels::CenteredRun runs[kSegmentSlots];
  const graph::Queries::Encoded& encoded = range.is_capped ? queries.capped : queries.uncapped;
  kernel(path_, {.keys = blocks.keys,
                 .values = blocks.values,
                 .channels = blocks.channels,
                 .count = queries.count,
                 .first_visible = range.first - range.start,
                 .visible_end = visible,
                 .queries = encoded.bytes,
                 .key_bits = blocks.key_bits,
                 .value_bits = blocks.value_bits,
                 .query_scales = encoded.scales,
                 .query_sums = encoded.sums,
                 .query_means = encoded.floats,
                 .runs = runs,
                 .run_count = list_runs(range, runs),
                 .biases = range.is_old ? head_.slot_field(SlotField::kBias) + range.start : nullptr,
                 .partials = out});
}

void HeadAttention::attend(const graph::Queries& queries, int segment,
                           kernels::Strided<float> partials) const {
  run(path_.floats->attend_integers, queries, segment, partials);
}

HeadAttention::SlotRange HeadAttention::score(const graph::Queries& queries, int segment,
                                              kernels::Strided<float> scores) const {
  return run(path_.floats->score_integers, queries, segment, scores);
}

}  // namespace kinglet::cache
