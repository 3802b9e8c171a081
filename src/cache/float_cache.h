// Keys and values exactly as the model made them.
#pragma once

#include "cache/blocks.h"

namespace kinglet::cache {

class FloatCache final : public graph::AttentionState {
 public:
  FloatCache(const kernels::Kernels& path, const graph::AttentionShape& shape, int slots);
  static std::size_t bytes(const graph::AttentionShape& shape, int slots);

  int rewind(int length) override { return length; }  // later slots are simply written again
  void append(int position, int head, const float* key, const float* value) override;
  void set_query(graph::Queries& queries, int index, const float* query) const override;
  void attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const override;
  void finish(float* total, float* out) const override;

  // The block that holds `slot`.
  std::uint8_t* keys(int head, int slot) const { return blocks_.keys(head, slot); }
  std::uint8_t* values(int head, int slot) const { return blocks_.values(head, slot); }
  void wipe(int first, int end);

 private:
  const kernels::Kernels& path_;
  graph::AttentionShape shape_;
  int channels_;
  Blocks blocks_;
};

}  // namespace kinglet::cache
