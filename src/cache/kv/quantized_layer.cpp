#include "cache/kv/quantized_layer.h"

#include <map>
#include <utility>

#include "graph/pass.h"

namespace kinglet::cache {

QuantizedLayer::QuantizedLayer(const CacheConfig& design, int layer, const CacheLayout& layout,
                               const PositionMap& position_map, const RopeTable& rope_table,
                               std::span<const Head> heads, std::span<const Tail> tails)
    : path_(*design.path),
      shape_(design.graph->layers[layer].attention),
      profile_(design.profiles[layer]),
      layout_(layout),
      position_map_(position_map),
      rope_table_(rope_table),
      heads_(heads),
      tails_(tails) {
  if (const int rope = design.graph->rope_of(layer); rope != graph::kNone)
    turn_offset_ = static_cast<std::ptrdiff_t>(graph::angles_offset(*design.graph, rope));
}

void QuantizedLayer::append(int position, int head, const float* key, const float* value) {
  const Tail own = tails_.empty() ? Tail{heads_[head].recent()} : tails_[head];
  codec(head).write(key, value, rope_table_.of_rope_block(position / layout_.rope_block), own.tier,
                    position_map_.slot_of(position) - own.first);
}

void QuantizedLayer::set_query(graph::Queries& queries, int index, const float* query,
                               const float* angles) const {
  reader(queries.head)
      .set_query(codec(queries.head), shape_.head_size, query,
                 turn_offset_ < 0 ? nullptr : angles + turn_offset_, index, queries);
}

void QuantizedLayer::note_query(const graph::Queries& queries, int index, int member) {
  const int position = queries.positions[index];
  if (!is_sampled(position) || position_map_.samples[sample_index(position)] != position) return;
  const Head& head = heads_[queries.head];
  const int sample = sample_index(position) * head.shape.group + member;
  head.sample_scale(sample) = queries.own.scales[index];
  std::copy_n(queries.own.bytes + index * head.shape.channels, head.shape.channels, head.sample(sample));
}

void QuantizedLayer::finish(int head, float* total, float* out) const {
  codec(head).restore_value(total, total[graph::channels_of(shape_) + 1], out);
}

QuantizedLayers::QuantizedLayers(const CacheConfig& design, const CacheLayout& layout,
                                 const PositionMap& position_map, std::span<const Head> heads,
                                 std::span<const Tail> tails) {
  const graph::Graph& graph = *design.graph;
  std::map<std::pair<int, int>, RopeTable*> kinds;
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    states.emplace_back();
    if (!graph.layers[layer].keeps_all()) continue;
    const graph::AttentionShape& shape = graph.layers[layer].attention;
    RopeTable*& kind = kinds[{graph.rope_of(layer), shape.head_size}];
    if (kind == nullptr) kind = &rope_table.emplace_back(graph, layer, layout);
    states.back() = std::make_unique<QuantizedLayer>(
        design, layer, layout, position_map, *kind, heads.subspan(owners.size(), shape.key_heads),
        tails.empty() ? tails : tails.subspan(owners.size(), shape.key_heads));
    for (int head = 0; head < shape.key_heads; ++head) owners.push_back({layer, head, kind});
  }
}

void QuantizedLayers::prepare(int first, int end) {
  for (RopeTable& kind : rope_table) kind.prepare(first, end);
}

void QuantizedLayers::prepare(const PositionMap& position_map) {
  prepare(0, position_map.pinned);
  prepare(position_map.near_from, position_map.length);
}

}  // namespace kinglet::cache
