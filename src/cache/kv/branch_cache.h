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
  BranchCache(CacheConfig design, const PositionMap& position_map, std::span<const Head> heads, int tokens);
  BranchCache(const BranchCache&) = delete;
  BranchCache& operator=(const BranchCache&) = delete;

  graph::LayerStates& states() override { return layers_.states; }
  int length() const override { return position_map_.length; }
  int pinned() const override { return position_map_.pinned; }
  CacheStatus status() const override;

  int make_room() override { return end_ - position_map_.length; }
  void extend(int count) override;
  void retract(int count) override;
  void mark_reply(int /*first*/) override {}
  int rewind(int length) override;
  void free_scratch() override {}
  int can_adopt(const Cache& /*other*/) const override { return 0; }

  int pin(int /*count*/) override { refuse(); }
  void resize(std::uint64_t /*bytes*/) override { refuse(); }
  void adopt(const Cache& /*other*/, int /*length*/) override { refuse(); }
  std::unique_ptr<Cache> clone(std::uint64_t /*bytes*/) const override { refuse(); }
  std::unique_ptr<Cache> branch(int /*tokens*/) const override { refuse(); }
  void save(format::ContainerWriter& /*file*/) const override { refuse(); }
  bool load(const format::Container& /*file*/, int /*length*/, int /*sinks*/,
            FunctionRef<void(Bytes)> /*on_consumed*/) override {
    refuse();
  }

 private:
  [[noreturn]] static void refuse();

  CacheConfig design_;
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
