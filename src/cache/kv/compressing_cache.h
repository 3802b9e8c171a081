// The quantized KV cache behind every policy but full(). All heads lie end to end in one allocation, which
// never exceeds the budget. It compresses at lengths that depend only on the budget, and passes end at those
// lengths, so its contents do not depend on threads or batches.
#pragma once

#include <vector>

#include "base/pages.h"
#include "cache/kv/compression_plan.h"
#include "cache/kv/quantized_layer.h"

namespace kinglet::cache {

class CompressingCache final : public Cache {
 public:
  CompressingCache(CacheConfig config, std::uint64_t bytes);
  CompressingCache(const CompressingCache&) = delete;
  CompressingCache& operator=(const CompressingCache&) = delete;
  static std::uint64_t bookkeeping_bytes(const graph::Graph& graph, const CacheLayout& layout);
  static std::uint64_t compression_scratch_bytes(const CacheLayout& layout,
                                                 std::uint64_t bytes);  // for each worker

  graph::LayerStates& states() override { return layers_.states; }
  int length() const override { return position_map_.length; }
  int sinks() const override { return position_map_.sinks; }
  CacheStatus status() const override;
  Compression compression() const override { return compression_; }

  int make_room() override;
  void extend(int count) override;
  void retract(int count) override;
  void mark_reply(int first) override { position_map_.reply_from = first; }
  int rewind(int length) override;
  int set_sinks(int count) override;
  int fast_forward(int length) override;
  bool trim(int length) override;
  void resize(std::uint64_t bytes) override;
  void free_scratch() override { scratch_.release(); }

  int reusable_prefix(const Cache& other, int limit) const override;
  void copy_prefix(const Cache& other, int length) override;
  std::unique_ptr<Cache> clone(std::uint64_t bytes) const override;
  std::unique_ptr<Cache> branch(int tokens) const override;
  void save(format::ContainerWriter& file) const override;
  bool load(const format::Container& file, int length, int sinks,
            FunctionRef<void(Bytes)> on_consumed) override;

 private:
  // The contents to rebuild from: another cache's, or its own.
  struct Source {
    PositionMap position_map;
    std::span<const Head> heads;
    std::uint64_t bytes;
    Compression compression;
  };

  void drop(int count);
  void swap_displaced(int position);
  void reset_to(int length);
  void truncate(int length);
  void clear_attention();
  void clear_samples(int from);
  void record_compression();
  // Applies plan_ in place.
  void rewrite(int threads);
  // Rebuilds `source` in new memory, and calls `on_consumed` with each head that it is done with.
  void rebuild_from(const Source& source, std::uint64_t bytes, FunctionRef<void(Bytes)> on_consumed);
  int compress(std::size_t index, const PositionMap& before, const Head& source, const Head& target,
               std::byte* scratch, int slots) const;

  CacheConfig config_;
  CacheLayout layout_;
  std::uint64_t bytes_;
  PositionMap position_map_;
  std::vector<Head> heads_;
  Pages memory_;
  Pages scratch_;  // a CompressionScratch for each worker

  QuantizedLayers layers_;
  Compression compression_;
  CompressionPlan plan_;
  std::vector<std::size_t> offsets_;  // of the heads, as planned
  // The sampled query that a short pass has overwritten. It is restored if that part of the pass is
  // retracted, so that rejected draft tokens do not affect eviction.
  Pages displaced_;  // by head: the scales, and then the queries
  bool has_displaced_ = false;
  int displaced_position_ = 0;
  int displaced_by_ = 0;          // the position that overwrote it; 0: none
  std::vector<int> intact_from_;  // by head
};

}  // namespace kinglet::cache
