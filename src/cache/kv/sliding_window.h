// Sliding-window attention over a ring buffer. Its segments start at fixed positions, as in a full-attention
// layer, so that results do not depend on the batch.
#pragma once

#include <vector>

#include "cache/kv/codec.h"
#include "cache/kv/float_layer.h"
#include "cache/ring.h"

namespace kinglet::cache {

class SlidingWindow : public graph::AttentionState, public Ring {
 public:
  int segments(int head, int position) const final;
  VisibleSlots visible_slots(int head, int position) const final;
  void attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const final;

 protected:
  explicit SlidingWindow(const graph::AttentionShape& shape) : Ring(shape_for(shape)), attention_(shape) {}
  static Shape shape_for(const graph::AttentionShape& shape);

  // Fills in the rest of `segment`, for the queries from `first_query` on and the blocks from `position` on.
  virtual void run(kernels::Segment segment, const graph::Queries& queries, int first_query,
                   int position) const = 0;

  virtual std::size_t block_bytes() const = 0;  // of keys, and as many of values

  const graph::AttentionShape& attention() const { return attention_; }

 private:
  graph::AttentionShape attention_;
};

class FloatSlidingWindow final : public SlidingWindow {
 public:
  FloatSlidingWindow(const kernels::Kernels& path, const graph::AttentionShape& shape)
      : SlidingWindow(shape), path_(path), slots_(path, shape, shape_for(shape).capacity) {}
  static std::size_t bytes(const graph::AttentionShape& shape) {
    return FloatKvLayer::bytes(shape, shape_for(shape).capacity);
  }

  void append(int position, int head, const float* key, const float* value) override {
    slots_.append(slot_of(position), head, key, value);
  }
  void set_query(graph::Queries& queries, int index, const float* query, const float* angles) const override {
    slots_.set_query(queries, index, query, angles);
  }
  void finish(int head, float* total, float* out) const override { slots_.finish(head, total, out); }
  void wipe(int slot) override { slots_.wipe(slot, slot + 1); }
  void for_each_run(int slots, FunctionRef<void(std::span<std::byte>)> body) const override;

 private:
  void run(kernels::Segment segment, const graph::Queries& queries, int first_query,
           int position) const override;
  std::size_t block_bytes() const override {
    return kernels::float_block_bytes(graph::channels_of(attention()));
  }

  const kernels::Kernels& path_;
  FloatKvLayer slots_;
};

// Quantized to 8 bits, like the recent slots of a CompressingCache.
class QuantizedSlidingWindow final : public SlidingWindow {
 public:
  QuantizedSlidingWindow(const CacheConfig& config, int layer);
  static std::size_t bytes(const graph::AttentionShape& shape);

  void append(int position, int head, const float* key, const float* value) override;
  void set_query(graph::Queries& queries, int index, const float* query, const float* angles) const override;
  void finish(int head, float* total, float* out) const override;
  void prepare(int first, int end) override;
  void wipe(int slot) override;
  void for_each_run(int slots, FunctionRef<void(std::span<std::byte>)> body) const override;

 private:
  void run(kernels::Segment segment, const graph::Queries& queries, int first_query,
           int position) const override;
  std::size_t block_bytes() const override { return kernels::integer_block_bytes(channels_, 8); }
  Codec codec(int head) const { return {path_, attention(), profile_, head}; }
  Tier tier(int head) const;
  std::size_t angles_offset_of(int rope_block) const { return rope_block % rope_blocks_.size() * channels_; }

  const kernels::Kernels& path_;
  const graph::Graph& graph_;
  int layer_;
  const float* profile_;
  int channels_;
  int rope_block_tokens_;
  Pages pages_;
  std::vector<int> rope_blocks_;   // those that the ring spans
  std::vector<float> rope_table_;  // a row for each
};

}  // namespace kinglet::cache
