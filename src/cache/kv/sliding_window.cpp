#include "cache/kv/sliding_window.h"

#include <utility>

namespace kinglet::cache {

using kernels::kBlockSlots;
using kernels::kSegmentSlots;

// The capacity is a whole number of segments, so that no segment wraps around.
Ring::Shape SlidingWindow::shape_for(const graph::AttentionShape& shape) {
  return {shape.window - 1, kernels::round_up(shape.window - 1, kSegmentSlots) + kSegmentSlots};
}

// The count must never fall as the position rises, so the first segment may lie wholly outside the window.
int SlidingWindow::segments(int /*head*/, int position) const {
  return std::min(position / kSegmentSlots + 1, shape().capacity / kSegmentSlots);
}

SlidingWindow::VisibleSlots SlidingWindow::visible_slots(int /*head*/, int position) const {
  const int slots = position + 1 - std::max(position - shape().lookback, start());
  return {slots, 2 * block_bytes() * slots / kBlockSlots};
}

// A kernel call masks the same leading slots for all of its queries, so the segment at the window's edge
// takes one call for each token.
void SlidingWindow::attend(const graph::Queries& queries, int segment,
                           kernels::Strided<float> partials) const {
  const int channels = graph::channels_of(attention_);
  int firsts[kernels::kQueryTile];
  int visible[kernels::kQueryTile];
  for (int query = 0; query < queries.count; ++query) {
    const int position = queries.positions[query];
    const int from = (position / kSegmentSlots + 1 - segments(0, position) + segment) * kSegmentSlots;
    const int first = std::max({from, position - shape().lookback, start()});
    const int end = std::min(from + kSegmentSlots, position + 1);
    firsts[query] = first < end ? first : -1;
    visible[query] = end - first / kBlockSlots * kBlockSlots;
    if (first < end) continue;
    float* const empty = partials.data + query * partials.stride;
    std::fill_n(empty, channels + 2, 0.0F);
    empty[channels] = kernels::kMaskedScore;
  }
  for (int query = 0, end = 0; query < queries.count; query = end) {
    while (end < queries.count && firsts[end] == firsts[query]) ++end;
    if (firsts[query] < 0) continue;
    const int masked = firsts[query] % kBlockSlots;
    run({.channels = channels,
         .count = end - query,
         .first_visible = masked,
         .visible_end = visible + query,
         .partials = {partials.data + query * partials.stride, partials.stride}},
        queries, query, firsts[query] - masked);
  }
}

void FloatSlidingWindow::run(kernels::Segment segment, const graph::Queries& queries, int first_query,
                             int position) const {
  segment.keys = slots_.keys(queries.head, slot_of(position));
  segment.values = slots_.values(queries.head, slot_of(position));
  segment.queries = queries.uncapped.floats + first_query * segment.channels;
  path_.floats->attend_f32(segment);
}

void FloatSlidingWindow::for_each_run(int slots, FunctionRef<void(std::span<std::byte>)> body) const {
  const std::size_t size =
      kernels::blocks_for(slots) * kernels::float_block_bytes(graph::channels_of(attention()));
  for (int head = 0; head < attention().kv_heads; ++head) {
    for (std::uint8_t* const run : {slots_.keys(head, 0), slots_.values(head, 0)})
      body(std::as_writable_bytes(std::span(run, size)));
  }
}

QuantizedSlidingWindow::QuantizedSlidingWindow(const CacheConfig& config, int layer)
    : SlidingWindow(config.graph->layers[layer].attention),
      path_(*config.path),
      graph_(*config.graph),
      layer_(layer),
      profile_(config.profiles[layer]),
      channels_(graph::channels_of(attention())),
      rope_block_tokens_(rope_block_tokens(graph_)),
      pages_(bytes(attention())),
      rope_blocks_(shape().capacity / rope_block_tokens_ + 1, -1),
      rope_table_(rope_blocks_.size() * channels_) {}

std::size_t QuantizedSlidingWindow::bytes(const graph::AttentionShape& shape) {
  return 2 * kernels::integer_block_bytes(graph::channels_of(shape), 8) * shape.kv_heads *
         kernels::blocks_for(shape_for(shape).capacity);
}

Tier QuantizedSlidingWindow::tier(int head) const {
  const std::size_t run = pages_.bytes().size() / 2 / attention().kv_heads;
  std::uint8_t* const keys = pages_.as<std::uint8_t>() + 2 * run * head;
  return {keys, keys + run, channels_};
}

void QuantizedSlidingWindow::prepare(int first, int end) {
  for (int rope_block = first / rope_block_tokens_; rope_block * rope_block_tokens_ < end; ++rope_block) {
    if (std::exchange(rope_blocks_[rope_block % rope_blocks_.size()], rope_block) != rope_block)
      write_rope_angles(graph_, layer_, middle_of_rope_block(graph_, rope_block),
                        &rope_table_[angles_offset_of(rope_block)]);
  }
}

void QuantizedSlidingWindow::append(int position, int head, const float* key, const float* value) {
  codec(head).write(key, value, &rope_table_[angles_offset_of(position / rope_block_tokens_)], tier(head),
                    slot_of(position));
}

void QuantizedSlidingWindow::set_query(graph::Queries& queries, int index, const float* query,
                                       const float* /*angles*/) const {
  codec(queries.head).set_query(query, index, queries.uncapped);
}

void QuantizedSlidingWindow::finish(int head, float* total, float* out) const {
  codec(head).restore_value(total, total[channels_ + 1], out);
}

void QuantizedSlidingWindow::run(kernels::Segment segment, const graph::Queries& queries, int first_query,
                                 int position) const {
  kernels::CenteredRun runs[kSegmentSlots];
  for (int slot = segment.first_visible; slot < segment.visible_end[segment.count - 1]; ++segment.run_count) {
    const int rope_block = (position + slot) / rope_block_tokens_;
    slot = (rope_block + 1) * rope_block_tokens_ - position;
    runs[segment.run_count] = {slot, &rope_table_[angles_offset_of(rope_block)]};
  }
  segment.runs = runs;
  segment.keys = tier(queries.head).key_block(slot_of(position));
  segment.values = tier(queries.head).value_block(slot_of(position));
  segment.queries = queries.uncapped.bytes + first_query * channels_;
  segment.query_scales = queries.uncapped.scales + first_query;
  segment.query_sums = queries.uncapped.sums + first_query;
  segment.query_means = queries.uncapped.floats + first_query * channels_;
  path_.floats->attend_integers(path_, segment);
}

void QuantizedSlidingWindow::wipe(int slot) {
  for (int head = 0; head < attention().kv_heads; ++head) wipe_slots(tier(head), slot, slot + 1);
}

void QuantizedSlidingWindow::for_each_run(int slots, FunctionRef<void(std::span<std::byte>)> body) const {
  for (int head = 0; head < attention().kv_heads; ++head) {
    const Tier blocks = tier(head);
    for (std::uint8_t* const run : {blocks.keys, blocks.values})
      body(std::as_writable_bytes(std::span(run, kernels::blocks_for(slots) * blocks.key_bytes())));
  }
}

}  // namespace kinglet::cache
