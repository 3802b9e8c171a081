#include "cache/turns.h"

#include "cache/profile.h"

namespace kinglet::cache {

Turns::Turns(const graph::Graph& graph, int layer, const Geometry& geometry)
    : graph_(graph),
      layer_(layer),
      channels_(graph::channels_of(graph.layers[layer].attention)),
      epochs_(geometry.epochs),
      rows_(sizeof(float) * (kFixedRows + 2 * epochs_) * channels_),
      held_(2 * epochs_, -1) {
  write_turn(graph, layer, 0, row(0));
  write_turn(graph, layer, geometry.reach, row(1));
}

std::size_t Turns::bytes(const Geometry& geometry) {
  return (kFixedRows + 2 * geometry.epochs) * (geometry.widest * sizeof(float) + sizeof(int));
}

void Turns::prepare(int first, int end) {
  const int tokens = epoch_tokens(graph_);
  for (int epoch = first / tokens; epoch * tokens < end; ++epoch) {
    const int index = index_of(epoch);
    if (held_[index] == epoch) continue;
    write_turn(graph_, layer_, middle_of_epoch(graph_, epoch), row(kFixedRows + index));
    held_[index] = epoch;
  }
}

}  // namespace kinglet::cache
