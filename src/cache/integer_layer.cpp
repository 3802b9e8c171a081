#include "cache/integer_layer.h"

#include "graph/pass.h"

namespace kinglet::cache {

IntegerLayer::IntegerLayer(const Design& design, int layer, const Geometry& geometry,
                           const Timeline& timeline, const Turns& turns, std::span<const Head> heads)
    : path_(*design.path),
      shape_(design.graph->layers[layer].attention),
      profile_(design.profiles[layer]),
      geometry_(geometry),
      timeline_(timeline),
      turns_(turns),
      heads_(heads) {
  if (const int rope = design.graph->rope_of(layer); rope != graph::kNone)
    turn_offset_ = static_cast<std::ptrdiff_t>(graph::angles_offset(*design.graph, rope));
}

void IntegerLayer::append(int position, int head, const float* key, const float* value) {
  codec(head).write(key, value, turns_.of_epoch(position / geometry_.epoch), heads_[head].recent(),
                    timeline_.slot_of(position));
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

}  // namespace kinglet::cache
