#include "cache/kv/attention_scores.h"

#include <numbers>

namespace kinglet::cache {

namespace {

// Adds each query's attention weights to scratch.usage, in order of position but with the sinks last.
void add_weights(const kernels::FloatKernels& floats, const HeadAttention& attention,
                 const graph::Queries& queries, const PositionMap& position_map, int old,
                 const CompressionScratch& scratch) {
  const int all = old + position_map.recent_slots();
  const auto column_of = [&](bool is_old, int slot) {
    if (is_old) return slot;
    return slot - position_map.sinks + (slot < position_map.sinks ? all : old);
  };
  for (int query = 0; query < queries.count; ++query)
    std::fill_n(scratch.scores + query * scratch.stride, all, kernels::kMaskedScore);
  for (int segment = 0; segment < attention.segments(queries.positions[queries.count - 1]); ++segment) {
    float scores[kernels::kQueryTile][kernels::kSegmentSlots];
    const HeadAttention::SlotRange range =
        attention.score(queries, segment, {scores[0], kernels::kSegmentSlots});
    const int split = range.is_old ? range.first : std::clamp(position_map.sinks, range.first, range.end);
    for (int query = 0; query < queries.count; ++query) {
      for (const auto& [first, end] : {std::pair(range.first, split), std::pair(split, range.end)}) {
        std::copy_n(scores[query] + (first - range.start), end - first,
                    scratch.scores + query * scratch.stride + column_of(range.is_old, first));
      }
    }
  }
  float* const usage = scratch.usage;
  for (int query = 0; query < queries.count; ++query) {
    float* const weights = scratch.scores + query * scratch.stride;
    const float max_score = floats.largest(weights, all);
    const float share = 1 / floats.exponentials(weights, max_score, std::numbers::ln2_v<float>, all, weights);
    for (int slot = 0; slot < all; ++slot) usage[slot] += weights[slot] * share;
  }
}

}  // namespace

bool measure_attention(const CacheConfig& config, const CacheLayout& layout, const PositionMap& position_map,
                       const RopeTable& rope_table, int layer, const Codec& codec, const Head& head,
                       const CompressionScratch& scratch) {
  const HeadAttention attention(*config.path, layout, position_map, rope_table, head);
  const std::span all(scratch.usage, head.old_slots() + position_map.recent_slots());
  std::ranges::fill(all, 0.0F);
  graph::Queries queries;
  queries.count = 0;
  const auto run_queries = [&] {
    add_weights(*config.path->floats, attention, queries, position_map, head.old_slots(), scratch);
    queries.count = 0;
  };

  std::array<std::int32_t, kSamples> positions = position_map.samples;
  std::ranges::sort(positions);
  int query_count = 0;
  for (const int position : positions) {
    if (position < position_map.recent_from()) continue;
    float angles[kernels::kMaxChannels];
    if (position_map.is_capped()) write_rope_angles(*config.graph, layer, position, angles);
    for (int group_index = 0; group_index < head.shape.group; ++group_index, ++query_count) {
      const int sample = sample_index(position) * head.shape.group + group_index;
      float query[kernels::kMaxChannels];
      codec.restore_query(head.sample(sample), head.sample_scale(sample), query);
      queries.positions[queries.count] = position;
      attention.set_query(codec, config.graph->layers[layer].attention.head_size, query, angles,
                          queries.count++, queries);
      if (queries.count == kernels::kQueryTile) run_queries();
    }
  }
  if (queries.count > 0) run_queries();
  if (query_count == 0) return false;
  for (float& usage : all) usage /= static_cast<float>(query_count);
  return true;
}

}  // namespace kinglet::cache
