#include "cache/integer_layer.h"

#include <map>
#include <utility>

#include "graph/pass.h"

namespace kinglet::cache {

IntegerLayer::IntegerLayer(const Design& design, int layer, const Geometry& geometry,
                           const Timeline& timeline, const Turns& turns, std::span<const Head> heads,
                           std::span<const Tail> tails)
    : path_(*design.path),
      shape_(design.graph->layers[layer].attention),
      profile_(design.profiles[layer]),
      geometry_(geometry),
      timeline_(timeline),
      turns_(turns),
      heads_(heads),
      tails_(tails) {
  if (const int rope = design.graph->rope_of(layer); rope != graph::kNone)
    turn_offset_ = static_cast<std::ptrdiff_t>(graph::angles_offset(*design.graph, rope));
}

void IntegerLayer::append(int position, int head, const float* key, const float* value) {
  const Tail own = tails_.empty() ? Tail{heads_[head].recent()} : tails_[head];
  codec(head).write(key, value, turns_.of_epoch(position / geometry_.epoch), own.tier,
                    timeline_.slot_of(position) - own.first);
}

void IntegerLayer::set_query(graph::Queries& queries, int index, const float* query,
                             const float* angles) const {
  reader(queries.head)
      .set_query(codec(queries.head), shape_.head_size, query,
                 turn_offset_ < 0 ? nullptr : angles + turn_offset_, index, queries);
}

void IntegerLayer::note_query(const graph::Queries& queries, int index, int member) {
  const int position = queries.positions[index];
  if (!is_sampled(position) || timeline_.samples[sample_index(position)] != position) return;
  const Head& head = heads_[queries.head];
  const int sample = sample_index(position) * head.shape.group + member;
  head.sample_scale(sample) = queries.own.scales[index];
  std::copy_n(queries.own.bytes + index * head.shape.channels, head.shape.channels, head.sample(sample));
}

void IntegerLayer::finish(int head, float* total, float* out) const {
  codec(head).restore_value(total, total[graph::channels_of(shape_) + 1], out);
}

IntegerLayers::IntegerLayers(const Design& design, const Geometry& geometry, const Timeline& timeline,
                             std::span<const Head> heads, std::span<const Tail> tails) {
  const graph::Graph& graph = *design.graph;
  std::map<std::pair<int, int>, Turns*> kinds;
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    states.emplace_back();
    if (!graph.layers[layer].keeps_all()) continue;
    const graph::AttentionShape& shape = graph.layers[layer].attention;
    Turns*& kind = kinds[{graph.rope_of(layer), shape.head_size}];
    if (kind == nullptr) kind = &turns.emplace_back(graph, layer, geometry);
    states.back() = std::make_unique<IntegerLayer>(
        design, layer, geometry, timeline, *kind, heads.subspan(owners.size(), shape.key_heads),
        tails.empty() ? tails : tails.subspan(owners.size(), shape.key_heads));
    for (int head = 0; head < shape.key_heads; ++head) owners.push_back({layer, head, kind});
  }
}

void IntegerLayers::prepare(int first, int end) {
  for (Turns& kind : turns) kind.prepare(first, end);
}

void IntegerLayers::prepare(const Timeline& timeline) {
  prepare(0, timeline.pinned);
  prepare(timeline.near_from, timeline.length);
}

}  // namespace kinglet::cache
