#include "cache/observer.h"

#include <cmath>
#include <numbers>

#include "cache/knob.h"
#include "cache/rounding.h"

namespace kinglet::cache {

bool observe(const Design& design, const Geometry& geometry, const Timeline& timeline, const Turns& turns,
             int layer, const Codec& codec, const Head& head, const Workbench& bench, float& demand) {
  const kernels::FloatKernels& floats = *design.path->floats;
  const HeadReader reader(*design.path, geometry, timeline, turns, head);
  const int old = head.old_slots();
  const int all = old + timeline.recent_slots();
  std::fill_n(bench.use, all, 0.0F);
  demand = 0;

  graph::Queries queries;
  queries.count = 0;
  const auto run_queries = [&] {
    // Rows are in order of position, with the pinned slots last.
    const auto column_of = [&](bool is_old, int slot) {
      if (is_old) return slot;
      return slot < timeline.pinned ? all - timeline.pinned + slot : old + slot - timeline.pinned;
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
    const int distant = std::max(0, std::min(old, all - timeline.pinned - (int)KNOB(DISTANT, 128)));
    for (int query = 0; query < queries.count; ++query) {
      float* weights = bench.scores + query * bench.stride;
      const float share = 1 / floats.exponentials(weights, floats.largest(weights, all),
                                                  std::numbers::ln2_v<float>, all, weights);
      float* use = bench.use;
      for (int slot = 0; slot < all; ++slot) use[slot] += weights[slot] * share;
      if (KNOB(DEMAND, 0) == 2) {
        for (int slot = 0; slot < distant; ++slot) demand += weights[slot] * share;
        continue;
      }
      const float energy = dot(weights, weights, distant / 16 * 16) * share * share;
      demand += KNOB(DEMAND, 0) == 1 ? std::sqrt(energy) : energy;
    }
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
  for (float& use : std::span(bench.use, all)) use /= static_cast<float>(seen);
  demand /= static_cast<float>(seen);
  return true;
}

}  // namespace kinglet::cache
