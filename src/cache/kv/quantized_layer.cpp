#include "cache/kv/quantized_layer.h"

#include <map>
#include <utility>

#include "graph/pass.h"

namespace kinglet::cache {

QuantizedLayer::QuantizedLayer(const CacheConfig& config, int layer, const CacheLayout& layout,
                               const PositionMap& position_map, const RopeTable& rope_table,
                               std::span<const Head> heads, std::span<const Tail> tails)
    : path_(*config.path),
      shape_(config.graph->layers[layer].attention),
      profile_(config.profiles[layer]),
      layout_(layout),
      position_map_(position_map),
      rope_table_(rope_table),
      heads_(heads),
      tails_(tails) {
  if (const int rope = config.graph->rope_of(layer); rope != graph::kNone)
    angles_offset_ = static_cast<std::ptrdiff_t>(graph::angles_offset(*config.graph, rope));
}

void QuantizedLayer::append(int position, int head, const float* key, const float* value) {
  const Tail own = tails_.empty() ? Tail{heads_[head].recent()} : tails_[head];
  codec(head).write(key, value, rope_table_.of_rope_block(position / layout_.rope_block_size), own.tier,
                    position_map_.slot_of(position) - own.first);
}

void QuantizedLayer::set_query(graph::Queries& queries, int index, const float* query,
                               const float* angles) const {
  head_attention(queries.head)
      .set_query(codec(queries.head), shape_.head_size, query,
                 angles_offset_ < 0 ? nullptr : angles + angles_offset_, index, queries);
}

void QuantizedLayer::record_query(const graph::Queries& queries, int index, int group_index) {
  const int position = queries.positions[index];
  if (!is_sampled(position) || position_map_.samples[sample_index(position)] != position) return;
  const Head& head = heads_[queries.head];
  const int sample = sample_index(position) * head.shape.group + group_index;
  head.sample_scale(sample) = queries.uncapped.scales[index];
  std::copy_n(queries.uncapped.bytes + index * head.shape.channels, head.shape.channels, head.sample(sample));
}

void QuantizedLayer::finish(int head, float* total, float* out) const {
  codec(head).restore_value(total, total[graph::channels_of(shape_) + 1], out);
}

QuantizedLayers::QuantizedLayers(const CacheConfig& config, const CacheLayout& layout,
                                 const PositionMap& position_map, std::span<const Head> heads,
                                 std::span<const Tail> tails) {
  const graph::Graph& graph = *config.graph;
  std::map<std::pair<int, int>, RopeTable*> tables;
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    states.emplace_back();
    if (!graph.layers[layer].is_full_attention()) continue;
    const graph::AttentionShape& shape = graph.layers[layer].attention;
    RopeTable*& table = tables[{graph.rope_of(layer), shape.head_size}];
    if (table == nullptr) table = &rope_tables.emplace_back(graph, layer, layout);
    states.back() = std::make_unique<QuantizedLayer>(
        config, layer, layout, position_map, *table, heads.subspan(head_infos.size(), shape.kv_heads),
        tails.empty() ? tails : tails.subspan(head_infos.size(), shape.kv_heads));
    for (int head = 0; head < shape.kv_heads; ++head) head_infos.push_back({layer, head, table});
  }
}

void QuantizedLayers::prepare(int first, int end) {
  for (RopeTable& table : rope_tables) table.prepare(first, end);
}

void QuantizedLayers::prepare(const PositionMap& position_map) {
  prepare(0, position_map.sinks);
  prepare(position_map.near_from, position_map.length);
}

}  // namespace kinglet::cache
