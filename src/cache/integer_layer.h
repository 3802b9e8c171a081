// One layer of a compressing cache, as the executor sees it.
#pragma once

#include <span>

#include "cache/head_reader.h"

namespace kinglet::cache {

class IntegerLayer final : public graph::AttentionState {
 public:
  // Borrows all.
  IntegerLayer(const Design& design, int layer, const Geometry& geometry, const Timeline& timeline,
               const Turns& turns, std::span<const Head> heads);

  void append(int position, int head, const float* key, const float* value) override;
  void set_query(graph::Queries& queries, int index, const float* query, const float* angles) const override;
  void note_query(const graph::Queries& queries, int index, int member) override;
  int segments(int head, int position) const override { return reader(head).segments(position); }
  View view(int head, int position) const override { return reader(head).view(position); }
  void attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const override {
    reader(queries.head).attend(queries, segment, partials);
  }
  void finish(int head, float* total, float* out) const override;

 private:
  Codec codec(int head) const { return {path_, shape_, profile_, head}; }
  HeadReader reader(int head) const { return {path_, geometry_, timeline_, turns_, heads_[head]}; }

  const kernels::Kernels& path_;
  const graph::AttentionShape& shape_;
  const float* profile_;
  std::ptrdiff_t turn_offset_ = -1;  // among a row's angles, if the layer has RoPE
  const Geometry& geometry_;
  const Timeline& timeline_;
  const Turns& turns_;
  std::span<const Head> heads_;
};

}  // namespace kinglet::cache
