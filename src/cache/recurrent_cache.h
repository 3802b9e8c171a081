// The cache of a model with recurrent layers. An inner KV cache holds its attention layers. A recurrent state
// cannot be truncated, so snapshots are kept from the end of the system prompt and from just before the last
// reply. A rewind prefills from one of those, or from the first token: unlike a sliding window, the state
// depends on the whole text, and is never restarted in the middle of it.
#pragma once

#include <vector>

#include "cache/cache_wrapper.h"
#include "cache/recurrent_state.h"

namespace kinglet::cache {

class RecurrentCache final : public CacheWrapper {
 public:
  RecurrentCache(CacheConfig config, std::unique_ptr<Cache> inner);
  static std::uint64_t own_bytes(const graph::Graph& graph);  // the states and the snapshots

  int make_room() override;
  void extend(int count) override { inner_->extend(count); }
  void retract(int count) override;
  void mark_reply(int first) override;
  int rewind(int length) override;
  int set_sinks(int count) override { return sync_states(inner_->set_sinks(count)); }

  int reusable_prefix(const Cache& other, int limit) const override;
  void copy_prefix(const Cache& other, int length) override;
  std::unique_ptr<Cache> clone(std::uint64_t bytes) const override;
  std::unique_ptr<Cache> branch(int tokens) const override;
  void save(format::ContainerWriter& file) const override;
  bool load(const format::Container& file, int length, int sinks,
            FunctionRef<void(Bytes)> on_consumed) override;

 private:
  // All layers' images at one length.
  struct Snapshot {
    Bytes image() const { return pages.bytes().first(size); }
    void assign(int new_length, Bytes new_image);

    Pages pages;
    int length = 0;  // 0: there is none
    std::size_t size = 0;
  };

  std::uint64_t used_bytes() const override;
  int reach(int length) const;
  int latest_state(int limit) const;
  void take_snapshot(int length, Snapshot& snapshot) const;
  void read_images(int length, Bytes images);
  void copy_state(const RecurrentCache& source, int length);
  int sync_states(int kept);

  std::vector<RecurrentLayerState*> layers_;  // owned by inner_->states()
  Snapshot reply_;                            // from just before the last reply
  Snapshot prompt_;  // from the end of the system prompt, for a new chat and for other sessions
  std::int32_t reply_from_ = 0;
};

}  // namespace kinglet::cache
