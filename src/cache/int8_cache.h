// Keys and values as bytes, with one scale for each vector, at 53% of the size of fp16.
//
// Keys are centred, which shifts all of a query's scores alike and so changes nothing, and balanced against
// the queries. Keys, queries and values are then rotated like the inputs of a matrix. The statistics come
// from packing, so a slot's bytes depend on nothing but its own token.
#pragma once

#include <span>

#include "cache/blocks.h"

namespace kinglet::cache {

// For each key head, three rows of `channels`: minus the keys' mean, the centred keys' multiplier, and the
// queries' multiplier, which is its inverse.
struct KeyProfile {
  static constexpr int kRows = 3;

  static std::size_t floats(const graph::AttentionShape& shape) {
    return static_cast<std::size_t>(shape.key_heads) * kRows * graph::channels_of(shape);
  }
};

class Int8Cache final : public graph::AttentionState {
 public:
  // Borrows `profile`.
  Int8Cache(const kernels::Kernels& path, const graph::AttentionShape& shape, int slots,
            const float* profile);
  static std::size_t bytes(const graph::AttentionShape& shape, int slots);

  int rewind(int length) override { return length; }  // later slots are simply written again
  void append(int position, int head, const float* key, const float* value) override;
  void set_query(graph::Queries& queries, int index, const float* query) const override;
  void attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const override;
  void finish(float* total, float* out) const override;

 private:
  const float* profile(int head, int row) const {
    return profile_ + (head * KeyProfile::kRows + row) * channels_;
  }
  tensor::Rounded round(const float* x, const float* multiplier, std::int8_t* out) const;

  const kernels::Kernels& path_;
  graph::AttentionShape shape_;
  int channels_;
  const float* profile_;
  Blocks blocks_;
};

}  // namespace kinglet::cache
