// The KV cache of the full() policy: f32 keys and values for the whole context, never compressed.
#pragma once

#include <vector>

#include "base/pages.h"
#include "cache/cache.h"

namespace kinglet::cache {

class FullCache final : public Cache {
 public:
  explicit FullCache(const CacheConfig& config);
  static std::uint64_t bytes(const graph::Graph& graph, int slots);

  graph::LayerStates& states() override { return states_; }
  int length() const override { return length_; }
  int sinks() const override { return sinks_; }
  CacheStatus status() const override;

  int make_room() override { return config_.context - length_; }
  void extend(int count) override { length_ += count; }
  void retract(int count) override { rewind(length_ - count); }
  void mark_reply(int /*first*/) override {}
  int rewind(int length) override;
  int set_sinks(int count) override;
  void resize(std::uint64_t /*bytes*/) override {}
  void free_scratch() override {}

  int reusable_prefix(const Cache& other, int limit) const override;
  void copy_prefix(const Cache& other, int length) override;
  std::unique_ptr<Cache> clone(std::uint64_t bytes) const override;
  std::unique_ptr<Cache> branch(int /*tokens*/) const override { return clone(0); }
  void save(format::ContainerWriter& file) const override;
  bool load(const format::Container& file, int length, int sinks,
            FunctionRef<void(Bytes)> on_consumed) override;

 private:
  // Visits each head's key blocks and then its value blocks, as far as they hold the first `slots`.
  void for_each_run(int slots, FunctionRef<void(std::size_t run, std::span<std::byte>)> body) const;

  CacheConfig config_;
  graph::LayerStates states_;
  std::vector<std::pair<std::byte*, std::size_t>> runs_;  // where each starts, and the bytes of one block
  int length_ = 0;
  int sinks_ = kMinSinks;
};

}  // namespace kinglet::cache
