// Attention over one quantized KV head, split into the segments that the kernels take. In order, they cover
// the sinks (once distances are capped), the far slots, the near old slots and the recent slots.
#pragma once

#include "cache/kv/codec.h"
#include "cache/kv/rope_table.h"

namespace kinglet::cache {

class HeadAttention {
 public:
  // Borrows all.
  HeadAttention(const kernels::Kernels& path, const CacheLayout& layout, const PositionMap& position_map,
                const RopeTable& rope_table, const Head& head, const Tail* tail = nullptr)
      : path_(path),
        layout_(layout),
        position_map_(position_map),
        rope_table_(rope_table),
        head_(head),
        tail_(tail) {}

  // `angles` are the RoPE angles of the query's position, or null without RoPE.
  void set_query(const Codec& codec, int head_size, const float* query, const float* angles, int index,
                 graph::Queries& queries) const;
  int segments(int position) const;
  graph::AttentionState::VisibleSlots visible_slots(int position) const;
  void attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const;

  // Where a segment's slots lie.
  struct SlotRange {
    bool is_old = false;
    bool is_capped = false;
    int start = 0;  // a block's first slot
    int first = 0;  // the segment's own slots, within the tier
    int end = 0;
  };

  // Writes kernels::kSegmentSlots raw scores for each query, from the returned range's start.
  SlotRange score(const graph::Queries& queries, int segment, kernels::Strided<float> scores) const;

 private:
  using Kernel = void (*)(const kernels::Kernels&, const kernels::Segment&);

  std::array<SlotRange, 4> regions(int position) const;
  SlotRange range_of(int segment, int position) const;
  int list_runs(const SlotRange& range, kernels::CenteredRun* runs) const;
  SlotRange run(Kernel kernel, const graph::Queries& queries, int segment, kernels::Strided<float> out) const;
  // `blocks` begins at range.start.
  void run(Kernel kernel, const graph::Queries& queries, const SlotRange& range, const Tier& blocks,
           kernels::Strided<float> out) const;
  void run_across_tail(Kernel kernel, const graph::Queries& queries, const SlotRange& range,
                       kernels::Strided<float> out) const;

  const kernels::Kernels& path_;
  const CacheLayout& layout_;
  const PositionMap& position_map_;
  const RopeTable& rope_table_;
  const Head& head_;
  const Tail* tail_;
};

}  // namespace kinglet::cache
