#include "cache/kv/head_attention.h"

#include "cache/kv/slots.h"

namespace kinglet::cache {
namespace {

using kernels::kBlockSlots;
using kernels::kSegmentSlots;

int block_start(int slot) { return slot / kBlockSlots * kBlockSlots; }

int segments_of(const HeadAttention::Place& region) {
  return region.end > region.first ? (region.end - region.start + kSegmentSlots - 1) / kSegmentSlots : 0;
}

}  // namespace

void HeadAttention::set_query(const Codec& codec, int head_size, const float* query, const float* turn,
                              int index, graph::Queries& queries) const {
  codec.set_query(query, index, queries.own);
  if (!position_map_.is_capped()) return;
  if (turn == nullptr) return codec.set_query(query, index, queries.capped);
  const int half = head_size / 2;
  alignas(64) float moved[kernels::kMaxChannels];
  alignas(64) float back[kernels::kMaxChannels / 2];
  for (int pair = 0; pair < half; ++pair) back[pair] = -turn[half + pair];
  path_.floats->rope(query, turn, back, half, moved);
  path_.floats->rope(moved, rope_table_.capped(), rope_table_.capped() + half, half, moved);
  codec.set_query(moved, index, queries.capped);
}

std::array<HeadAttention::Place, 4> HeadAttention::regions(int position) const {
  const int capped = position_map_.is_capped() ? position_map_.pinned : 0;
  const int far = head_.far_slots();
  return {{{false, true, 0, 0, capped},
           {true, true, 0, 0, far},
           {true, false, block_start(far), far, head_.old_slots()},
           {false, false, block_start(capped), capped, position_map_.slot_of(position) + 1}}};
}

int HeadAttention::segments(int position) const {
  int count = 0;
  for (const Place& region : regions(position)) count += segments_of(region);
  return count;
}

graph::AttentionState::View HeadAttention::view(int position) const {
  const int old = head_.old_slots();
  const int recent = position_map_.slot_of(position) + 1;
  const Tier tier = head_.old();
  const std::size_t old_block = tier.key_bytes() + tier.value_bytes() + kBlockSlots;  // with the biases
  return {old + recent, (old * old_block + recent * head_.shape.recent_block_bytes()) / kBlockSlots};
}

HeadAttention::Place HeadAttention::place_of(int segment, int position) const {
  const std::array<Place, 4> all = regions(position);
  const Place* region = all.data();
  for (; segment >= segments_of(*region); ++region) segment -= segments_of(*region);
  const int start = region->start + segment * kSegmentSlots;
  return {region->is_old, region->is_capped, start, std::max(start, region->first),
          std::min(start + kSegmentSlots, region->end)};
}

int HeadAttention::list_runs(const Place& place, kernels::Run* runs) const {
  if (place.is_old && place.is_capped) {
    runs[0] = {kSegmentSlots, rope_table_.none()};
    return 1;
  }
  int count = 0;
  const int tokens = layout_.rope_block;
  const std::int32_t* ends = head_.run_ends() + 1;
  for (int slot = place.first; slot < place.end; ++count) {
    int rope_block = 0;
    if (place.is_old) {
      const std::int32_t* end = std::upper_bound(ends, ends + layout_.rope_blocks, slot);
      rope_block = position_map_.near_from / tokens + static_cast<int>(end - ends);
      slot = *end;
    } else if (slot < position_map_.pinned && position_map_.is_compressed()) {
      rope_block = slot / tokens;
      slot = std::min((rope_block + 1) * tokens, position_map_.pinned);
    } else {
      rope_block = (slot + position_map_.aged) / tokens;
      slot = (rope_block + 1) * tokens - position_map_.aged;
    }
    runs[count] = {slot - place.start, rope_table_.of_rope_block(rope_block)};
  }
  return count;
}

HeadAttention::Place HeadAttention::run(Kernel kernel, const graph::Queries& queries, int segment,
                                        kernels::Strided<float> out) const {
  const Place place = place_of(segment, queries.positions[queries.count - 1]);
  if (place.is_old || tail_ == nullptr || place.end <= tail_->first) {
    run(kernel, queries, place, (place.is_old ? head_.old() : head_.recent()).from(place.start), out);
  } else if (place.start >= tail_->first) {
    run(kernel, queries, place, tail_->tier.from(place.start - tail_->first), out);
  } else {
    run_across_tail(kernel, queries, place, out);
  }
  return place;
}

// A kernel takes adjacent blocks, and splitting the segment would round differently, so the trunk's and the
// tail's blocks are gathered. Not inlined, so that only a BranchCache pays for the stack buffer.
[[gnu::noinline]] void HeadAttention::run_across_tail(Kernel kernel, const graph::Queries& queries,
                                                      const Place& place, kernels::Strided<float> out) const {
  alignas(64)
      std::uint8_t room[2][kernels::kSegmentBlocks * kernels::integer_block_bytes(kernels::kMaxChannels, 8)];
  const Tier gathered{room[0], room[1], head_.shape.channels};
  const int shared = tail_->first - place.start;
  pack_blocks(head_.recent().from(place.start), kernels::blocks_for(shared), gathered);
  pack_blocks(tail_->tier, kernels::blocks_for(place.end - tail_->first), gathered.from(shared));
  run(kernel, queries, place, gathered, out);
}

void HeadAttention::run(Kernel kernel, const graph::Queries& queries, const Place& place, const Tier& blocks,
                        kernels::Strided<float> out) const {
  int visible[kernels::kQueryTile];
  for (int query = 0; query < queries.count; ++query) {
    const int own_end = position_map_.slot_of(queries.positions[query]) + 1;
    const int end = place.is_old || place.is_capped ? place.end : std::min(place.end, own_end);
    visible[query] = std::max(end - place.start, 0);
  }
  kernels::Run runs[kSegmentSlots];
  const graph::Queries::Form& form = place.is_capped ? queries.capped : queries.own;
  kernel(path_, {.keys = blocks.keys,
                 .values = blocks.values,
                 .channels = blocks.channels,
                 .count = queries.count,
                 .hidden = place.first - place.start,
                 .visible = visible,
                 .queries = form.bytes,
                 .key_bits = blocks.key_bits,
                 .value_bits = blocks.value_bits,
                 .query_scales = form.scales,
                 .query_sums = form.sums,
                 .query_means = form.floats,
                 .runs = runs,
                 .run_count = list_runs(place, runs),
                 .biases = place.is_old ? head_.notes(SlotField::kBias) + place.start : nullptr,
                 .partials = out});
}

void HeadAttention::attend(const graph::Queries& queries, int segment,
                           kernels::Strided<float> partials) const {
  run(path_.floats->attend_integers, queries, segment, partials);
}

HeadAttention::Place HeadAttention::score(const graph::Queries& queries, int segment,
                                          kernels::Strided<float> scores) const {
  return run(path_.floats->score_integers, queries, segment, scores);
}

}  // namespace kinglet::cache
