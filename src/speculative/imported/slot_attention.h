// The KV cache of an imported drafter's layer, in f32. A slot of the draft's cache starts with all heads'
// keys, and then their values. Those come from the hidden state before the slot's token, so the oldest slot
// has none.
#pragma once

#include <algorithm>

#include "speculative/draft_cache.h"

namespace kinglet::speculative {

class SlotAttention final : public graph::AttentionState {
 public:
  // Borrows all.
  SlotAttention(const kernels::FloatKernels& floats, const graph::AttentionShape& shape,
                const DraftCache& cache)
      : floats_(floats), shape_(shape), cache_(cache) {}

  static int floats(const graph::AttentionShape& shape) { return 2 * shape.kv_heads * shape.head_size; }

  // A single layer's keys and values do not depend on its attention, so committing tokens can skip that.
  void set_attends(bool attends) { attends_ = attends; }

  void append(int position, int head, const float* key, const float* value) override {
    std::copy_n(key, shape_.head_size, cache_.at(position) + head * shape_.head_size);
    std::copy_n(value, shape_.head_size, cache_.at(position) + (shape_.kv_heads + head) * shape_.head_size);
  }
  void set_query(graph::Queries& queries, int index, const float* query,
                 const float* /*angles*/) const override {
    std::copy_n(query, shape_.head_size, queries.uncapped.floats + index * shape_.head_size);
  }
  int segments(int /*head*/, int /*position*/) const override { return 1; }
  VisibleSlots visible_slots(int /*head*/, int position) const override {
    const int slots = attends_ ? position - cache_.first() : 0;
    return {slots, 2 * sizeof(float) * shape_.head_size * slots};
  }
  // The one segment's result is final.
  void attend(const graph::Queries& queries, int /*segment*/,
              kernels::Strided<float> partials) const override {
    const int size = shape_.head_size;
    for (int query = 0; attends_ && query < queries.count; ++query) {
      const Slots slots = {cache_.at(cache_.first() + 1), cache_.slots().stride,
                           queries.positions[query] - cache_.first()};
      float weights[kMaxSlots];
      float* const out = partials.data + query * partials.stride;
      floats_.dots(queries.uncapped.floats + query * size, slots.from(queries.head * size), size, weights);
      floats_.softmax(weights, shape_.scale, slots.count);
      std::fill_n(out, size, 0.0F);
      floats_.add_weighted(weights, slots.from((shape_.kv_heads + queries.head) * size), size, out);
    }
  }
  void finish(int /*head*/, float* total, float* out) const override {
    if (attends_) std::copy_n(total, shape_.head_size, out);
  }

 private:
  const kernels::FloatKernels& floats_;
  const graph::AttentionShape& shape_;
  const DraftCache& cache_;
  bool attends_ = false;
};

}  // namespace kinglet::speculative
