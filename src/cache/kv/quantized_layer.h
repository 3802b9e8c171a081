// The executor's view (graph::AttentionState) of the layers of a CompressingCache or a BranchCache.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "cache/kv/head_attention.h"

namespace kinglet::cache {

class QuantizedLayer final : public graph::AttentionState {
 public:
  // Borrows all. Only a branch has `tails`.
  QuantizedLayer(const CacheConfig& config, int layer, const CacheLayout& layout,
                 const PositionMap& position_map, const RopeTable& rope_table, std::span<const Head> heads,
                 std::span<const Tail> tails);

  void append(int position, int head, const float* key, const float* value) override;
  void set_query(graph::Queries& queries, int index, const float* query, const float* angles) const override;
  void record_query(const graph::Queries& queries, int index, int group_index) override;
  int segments(int head, int position) const override { return head_attention(head).segments(position); }
  VisibleSlots visible_slots(int head, int position) const override {
    return head_attention(head).visible_slots(position);
  }
  void attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const override {
    head_attention(queries.head).attend(queries, segment, partials);
  }
  void finish(int head, float* total, float* out) const override;

 private:
  Codec codec(int head) const { return {path_, shape_, profile_, head}; }
  HeadAttention head_attention(int head) const {
    return {path_,       layout_,      position_map_,
            rope_table_, heads_[head], tails_.empty() ? nullptr : &tails_[head]};
  }

  const kernels::Kernels& path_;
  const graph::AttentionShape& shape_;
  const float* profile_;
  std::ptrdiff_t angles_offset_ = -1;  // into a row's angles; -1 if the layer has no RoPE
  const CacheLayout& layout_;
  const PositionMap& position_map_;
  const RopeTable& rope_table_;
  std::span<const Head> heads_;
  std::span<const Tail> tails_;
};

struct QuantizedLayers {
  struct HeadInfo {
    int layer;
    int head;
    RopeTable* rope_table;
  };

  // Borrows all. `heads`, and a branch's `tails`, are those of all full-attention layers in order.
  QuantizedLayers(const CacheConfig& config, const CacheLayout& layout, const PositionMap& position_map,
                  std::span<const Head> heads, std::span<const Tail> tails = {});

  // As RopeTable::prepare(): for some positions, or for all that attention can see.
  void prepare(int first, int end);
  void prepare(const PositionMap& position_map);

  std::deque<RopeTable> rope_tables;  // one for each distinct RoPE and head size
  std::vector<HeadInfo> head_infos;   // by head
  graph::LayerStates states;
};

}  // namespace kinglet::cache
