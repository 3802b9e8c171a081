// One layer's unquantized (f32) KV cache. Each KV head has a run of key blocks and a run of value blocks.
#pragma once

#include "base/pages.h"
#include "graph/modules.h"

namespace kinglet::cache {

class FloatKvLayer final : public graph::AttentionState {
 public:
  FloatKvLayer(const kernels::Kernels& path, const graph::AttentionShape& shape, int slots);
  static std::size_t bytes(const graph::AttentionShape& shape, int slots);

  void append(int position, int head, const float* key, const float* value) override;
  void set_query(graph::Queries& queries, int index, const float* query, const float* angles) const override;
  int segments(int /*head*/, int position) const override { return position / kernels::kSegmentSlots + 1; }
  VisibleSlots visible_slots(int /*head*/, int position) const override {
    return {position + 1, 2 * sizeof(float) * channels_ * (position + 1)};
  }
  void attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const override;
  void finish(int head, float* total, float* out) const override;

  // The block that holds `slot`.
  std::uint8_t* keys(int head, int slot) const {
    return pages_.as<std::uint8_t>() + 2 * run_bytes_ * head +
           slot / kernels::kBlockSlots * kernels::float_block_bytes(channels_);
  }
  std::uint8_t* values(int head, int slot) const { return keys(head, slot) + run_bytes_; }
  void wipe(int first, int end);

 private:
  const kernels::Kernels& path_;
  graph::AttentionShape shape_;
  int channels_;
  std::size_t run_bytes_;
  Pages pages_;
};

}  // namespace kinglet::cache
