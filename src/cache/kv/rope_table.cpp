#include "cache/kv/rope_table.h"

#include "cache/kv/profile.h"

namespace kinglet::cache {

RopeTable::RopeTable(const graph::Graph& graph, int layer, const CacheLayout& layout)
    : graph_(graph),
      layer_(layer),
      channels_(graph::channels_of(graph.layers[layer].attention)),
      rope_blocks_(layout.rope_blocks),
      rows_(sizeof(float) * (kFixedRows + 2 * rope_blocks_) * channels_),
      block_of_row_(2 * rope_blocks_, -1) {
  write_rope_angles(graph, layer, 0, row(0));
  write_rope_angles(graph, layer, layout.max_distance, row(1));
}

std::size_t RopeTable::bytes(const CacheLayout& layout) {
  return (kFixedRows + 2 * layout.rope_blocks) * (layout.max_channels * sizeof(float) + sizeof(int));
}

void RopeTable::prepare(int first, int end) {
  const int tokens = rope_block_tokens(graph_);
  for (int rope_block = first / tokens; rope_block * tokens < end; ++rope_block) {
    const int index = index_of(rope_block);
    if (block_of_row_[index] == rope_block) continue;
    write_rope_angles(graph_, layer_, middle_of_rope_block(graph_, rope_block), row(kFixedRows + index));
    block_of_row_[index] = rope_block;
  }
}

}  // namespace kinglet::cache
