#include "cache/kv/attention_scores.h"

#include <numbers>

namespace kinglet::cache {

namespace {

// Adds each query's attention weights to scratch.usage, in order of position but with the sinks last.
void add_weights(const kernels::FloatKernels& floats, const HeadAttention& reader,
                 const graph::Queries& queries, const PositionMap& position_map, int old,
                 const CompressionScratch& work) {
  const int all = old + position_map.recent_slots();
  const auto column_of = [&](bool is_old, int slot) {
    if (is_old) return slot;
    return slot - position_map.pinned + (slot < position_map.pinned ? all : old);
  };
  for (int query = 0; query < queries.count; ++query)
    std::fill_n(work.scores + query * work.stride, all, kernels::kNothing);
  for (int segment = 0; segment < reader.segments(queries.positions[queries.count - 1]); ++segment) {
    float scores[kernels::kQueryTile][kernels::kSegmentSlots];
    const HeadAttention::Place place = reader.score(queries, segment, {scores[0], kernels::kSegmentSlots});
    const int split = place.is_old ? place.first : std::clamp(position_map.pinned, place.first, place.end);
    for (int query = 0; query < queries.count; ++query) {
      for (const auto& [first, end] : {std::pair(place.first, split), std::pair(split, place.end)}) {
        std::copy_n(scores[query] + (first - place.start), end - first,
                    work.scores + query * work.stride + column_of(place.is_old, first));
      }
    }
  }
  float* const use = work.use;
  for (int query = 0; query < queries.count; ++query) {
    float* const weights = work.scores + query * work.stride;
    const float top = floats.largest(weights, all);
    const float share = 1 / floats.exponentials(weights, top, std::numbers::ln2_v<float>, all, weights);
    for (int slot = 0; slot < all; ++slot) use[slot] += weights[slot] * share;
  }
}

}  // namespace

bool observe(const CacheConfig& design, const CacheLayout& layout, const PositionMap& position_map,
             const RopeTable& rope_table, int layer, const Codec& codec, const Head& head,
             const CompressionScratch& work) {
  const HeadAttention reader(*design.path, layout, position_map, rope_table, head);
  const std::span all(work.use, head.old_slots() + position_map.recent_slots());
  std::ranges::fill(all, 0.0F);
  graph::Queries queries;
  queries.count = 0;
  const auto run_queries = [&] {
    add_weights(*design.path->floats, reader, queries, position_map, head.old_slots(), work);
    queries.count = 0;
  };

  std::array<std::int32_t, kSamples> positions = position_map.samples;
  std::ranges::sort(positions);
  int seen = 0;
  for (const int position : positions) {
    if (position < position_map.recent_from()) continue;
    float turn[kernels::kMaxChannels];
    if (position_map.is_capped()) write_rope_angles(*design.graph, layer, position, turn);
    for (int member = 0; member < head.shape.group; ++member, ++seen) {
      const int sample = sample_index(position) * head.shape.group + member;
      float query[kernels::kMaxChannels];
      codec.restore_query(head.sample(sample), head.sample_scale(sample), query);
      queries.positions[queries.count] = position;
      reader.set_query(codec, design.graph->layers[layer].attention.head_size, query, turn, queries.count++,
                       queries);
      if (queries.count == kernels::kQueryTile) run_queries();
    }
  }
  if (queries.count > 0) run_queries();
  if (seen == 0) return false;
  for (float& use : all) use /= static_cast<float>(seen);
  return true;
}

}  // namespace kinglet::cache
