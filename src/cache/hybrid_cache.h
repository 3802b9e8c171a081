// The cache of a hybrid model. Sliding-window and convolution layers have ring buffers, and an inner KV cache
// holds the full-attention layers. A ring can rewind only by about one pass, so a snapshot is kept from the
// start of the last reply. Any other rewind prefills the tokens again.
#pragma once

#include <vector>

#include "base/pages.h"
#include "cache/cache_wrapper.h"
#include "cache/ring.h"

namespace kinglet::cache {

class HybridCache final : public CacheWrapper {
 public:
  HybridCache(CacheConfig config, std::unique_ptr<Cache> inner);
  static std::uint64_t own_bytes(const CacheConfig& config);  // rings and snapshot; 0 if there are none

  int make_room() override;
  void extend(int count) override;
  void retract(int count) override;
  void mark_reply(int first) override;
  int rewind(int length) override;
  int set_sinks(int count) override;
  int fast_forward(int length) override;

  int reusable_prefix(const Cache& other, int limit) const override;
  void copy_prefix(const Cache& other, int length) override;
  std::unique_ptr<Cache> clone(std::uint64_t bytes) const override;
  std::unique_ptr<Cache> branch(int tokens) const override;
  void save(format::ContainerWriter& file) const override;
  bool load(const format::Container& file, int length, int sinks,
            FunctionRef<void(Bytes)> on_consumed) override;

 private:
  // The range of lengths that the rings can be truncated to: `earliest` to `length`.
  struct Extent {
    std::int32_t start = 0;  // see Ring::start_at()
    std::int32_t earliest = 0;
    std::int32_t length = 0;

    bool covers(int new_length) const { return earliest <= new_length && new_length <= length; }
  };
  struct SavedExtents;

  std::uint64_t used_bytes() const override;
  void for_each_run(int length, FunctionRef<void(std::span<std::byte>)> body) const;
  std::size_t bytes_at(int length) const;
  void copy_out(std::byte* out) const;
  void copy_in(const Extent& extent, const std::byte* bytes);
  void copy_from(const HybridCache& other);
  void set_extent(const Extent& extent);
  void truncate(int length);
  void clear_snapshot();
  int sync_rings(int kept, int wanted);

  std::vector<Ring*> rings_;  // owned by inner_->states()
  Extent live_;
  Extent snapshot_;
  Pages snapshot_bytes_;
  std::int32_t reply_from_ = 0;
};

}  // namespace kinglet::cache
