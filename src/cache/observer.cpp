#include "cache/observer.h"

#include <numbers>

namespace kinglet::cache {

namespace {

// Adds each query's weights to bench.use, in order of position but with the pinned slots last.
void add_weights(const kernels::FloatKernels& floats, const HeadReader& reader, const graph::Queries& queries,
                 const Timeline& timeline, int old, const Workbench& bench) {
  const int all = old + timeline.recent_slots();
  const auto column_of = [&](bool is_old, int slot) {
    if (is_old) return slot;
    return slot - timeline.pinned + (slot < timeline.pinned ? all : old);
  };
  for (int query = 0; query < queries.count; ++query)
    std::fill_n(bench.scores + query * bench.stride, all, kernels::kNothing);
  for (int segment = 0; segment < reader.segments(queries.positions[queries.count - 1]); ++segment) {
    float scores[kernels::kQueryTile][kernels::kSegmentSlots];
    const HeadReader::Place place = reader.score(queries, segment, {scores[0], kernels::kSegmentSlots});
    const int split = place.is_old ? place.first : std::clamp(timeline.pinned, place.first, place.end);
    for (int query = 0; query < queries.count; ++query) {
      for (const auto& [first, end] : {std::pair(place.first, split), std::pair(split, place.end)}) {
        std::copy_n(scores[query] + (first - place.start), end - first,
                    bench.scores + query * bench.stride + column_of(place.is_old, first));
      }
    }
  }
  float* const use = bench.use;
  for (int query = 0; query < queries.count; ++query) {
    float* const weights = bench.scores + query * bench.stride;
    const float top = floats.largest(weights, all);
    const float share = 1 / floats.exponentials(weights, top, std::numbers::ln2_v<float>, all, weights);
    for (int slot = 0; slot < all; ++slot) use[slot] += weights[slot] * share;
  }
}

}  // namespace

bool observe(const Design& design, const Geometry& geometry, const Timeline& timeline, const Turns& turns,
             int layer, const Codec& codec, const Head& head, const Workbench& bench) {
  const HeadReader reader(*design.path, geometry, timeline, turns, head);
  const std::span all(bench.use, head.old_slots() + timeline.recent_slots());
  std::ranges::fill(all, 0.0F);
  graph::Queries queries;
  queries.count = 0;
  const auto run_queries = [&] {
    add_weights(*design.path->floats, reader, queries, timeline, head.old_slots(), bench);
    queries.count = 0;
  };

  std::array<std::int32_t, kSamples> positions = timeline.samples;
  std::ranges::sort(positions);
  int seen = 0;
  for (const int position : positions) {
    if (position < timeline.recent_from()) continue;
    float turn[kernels::kMaxChannels];
    if (timeline.is_capped()) write_turn(*design.graph, layer, position, turn);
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
