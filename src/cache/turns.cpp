#include "cache/turns.h"

#include "cache/profile.h"

namespace kinglet::cache {

Turns::Turns(const graph::Graph& graph, int layer, const Geometry& geometry)
    : graph_(graph),
      layer_(layer),
      channels_(graph::channels_of(graph.layers[layer].attention)),
      epochs_(geometry.epochs),
      rows_(static_cast<std::size_t>(kFixedRows + 2 * epochs_) * channels_),
      held_(2 * epochs_, -1) {
  write_turn(graph, layer, 0, rows_.data());
}

void Turns::set_capped(int position) { write_turn(graph_, layer_, position, &rows_[channels_]); }

std::size_t Turns::bytes(const Geometry& geometry) {
  return (kFixedRows + 2 * geometry.epochs) * (geometry.widest * sizeof(float) + sizeof(int));
}

void Turns::prepare(int first, int end) {
  const int tokens = epoch_tokens(graph_);
  for (int epoch = first / tokens; epoch * tokens < end; ++epoch) {
    const int index = index_of(epoch);
    if (held_[index] == epoch) continue;
    write_turn(graph_, layer_, middle_of_epoch(graph_, epoch), &rows_[(kFixedRows + index) * channels_]);
    held_[index] = epoch;
  }
}

}  // namespace kinglet::cache
