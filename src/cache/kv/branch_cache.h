// Extends a CompressingCache (the trunk) without copying it: attention reads the trunk's blocks in place, and
// only the newest from the branch's own memory. Its logits equal the trunk's, bit for bit, but it never
// compresses. It serves one reply, so it cannot be resized, copied or saved.
#pragma once

#include <vector>

#include "base/pages.h"
#include "cache/kv/quantized_layer.h"

namespace kinglet::cache {

class BranchCache final : public Cache {
 public:
  // Borrows the heads' memory, which must stay as it is for as long as passes use the branch.
  BranchCache(CacheConfig config, const PositionMap& position_map, std::span<const Head> heads, int tokens);
  BranchCache(const BranchCache&) = delete;
  BranchCache& operator=(const BranchCache&) = delete;

  graph::LayerStates& states() override { return layers_.states; }
  int length() const override { return position_map_.length; }
  int sinks() const override { return position_map_.sinks; }
  CacheStatus status() const override;

  int make_room() override { return end_ - position_map_.length; }
  void extend(int count) override;
  void retract(int count) override;
  void mark_reply(int /*first*/) override {}
  int rewind(int length) override;
  void free_scratch() override {}
  int reusable_prefix(const Cache& /*other*/, int /*limit*/) const override { return 0; }

  int set_sinks(int /*count*/) override { fail_unsupported(); }
  void resize(std::uint64_t /*bytes*/) override { fail_unsupported(); }
  void copy_prefix(const Cache& /*other*/, int /*length*/) override { fail_unsupported(); }
  std::unique_ptr<Cache> clone(std::uint64_t /*bytes*/) const override { fail_unsupported(); }
  std::unique_ptr<Cache> branch(int /*tokens*/) const override { fail_unsupported(); }
  void save(format::ContainerWriter& /*file*/) const override { fail_unsupported(); }
  bool load(const format::Container& /*file*/, int /*length*/, int /*sinks*/,
            FunctionRef<void(Bytes)> /*on_consumed*/) override {
    fail_unsupported();
  }

 private:
  [[noreturn]] static void fail_unsupported();

  CacheConfig config_;
  CacheLayout layout_;
  PositionMap position_map_;
  int start_;  // the trunk's length
  int end_;
  std::vector<Head> heads_;
  std::vector<Tail> tails_;
  Pages memory_;
  QuantizedLayers layers_;
};

}  // namespace kinglet::cache
