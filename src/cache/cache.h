// The KV cache interface: the state of all of a session's layers, within one byte budget. Not thread-safe.
// Attention sinks (as in StreamingLLM) are the first tokens, including the system prompt. They are never
// compressed or evicted.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/workers.h"
#include "format/container.h"
#include "graph/modules.h"
#include "kinglet/cache.h"

namespace kinglet::cache {

constexpr int kMinSinks = 4;  // models put their spare attention on the first tokens
constexpr int kMinContext = 16;

// A KV cache's configuration. Its pointers are borrowed from the model.
struct CacheConfig {
  const kernels::Kernels* path = nullptr;
  const graph::Graph* graph = nullptr;
  std::span<const float* const> profiles;  // each layer's KeyProfile rows
  Workers* workers = nullptr;              // for the calls that say so, which need the model's lock
  std::shared_ptr<const CachePolicy> policy;
  int context = 0;       // max slots in a head; at least kMinContext, unless the policy is full()
  Work* work = nullptr;  // make_room() adds the bytes that it reads

  bool is_full() const { return policy == CachePolicy::full(); }
  int max_sinks() const { return context - context / 4; }

  std::uint64_t fixed_bytes() const;  // of the layers without full attention
  // The budget that holds `context` tokens uncompressed. More would not be used.
  std::uint64_t max_bytes() const;
  // The smallest budget that can keep generating indefinitely. For full(), the same as max_bytes().
  std::uint64_t min_bytes(int sinks) const;
  // The bookkeeping and compression scratch needed on top of a budget of `bytes`. Monotonic in `bytes`.
  std::uint64_t scratch_bytes(std::uint64_t bytes) const;
};

// How much lossy compression a cache has had. Both are 0 while it is uncompressed; load() resets `count`.
struct Compression {
  std::uint64_t budget = 0;  // the lowest budget that its contents were compressed under
  int count = 0;             // incremented by each further loss
};

// A failed call changes nothing. Every budget lies between the config's min_bytes() and max_bytes().
class Cache {
 public:
  virtual ~Cache() = default;

  virtual graph::LayerStates& states() = 0;
  virtual int length() const = 0;  // in tokens
  virtual int sinks() const = 0;
  virtual CacheStatus status() const = 0;
  virtual Compression compression() const { return {}; }

  // How many tokens the next pass may add: at least 1, unless a full() cache is at its context. If there is
  // no room, it compresses first, on the workers. That neither allocates nor fails.
  virtual int make_room() = 0;
  // Call extend() before a pass that adds `count` tokens, and retract() to undo some or all of them.
  virtual void extend(int count) = 0;
  virtual void retract(int count) = 0;
  // Marks the token where a reply starts. Apps often discard replies, so rewinding to it costs at most a
  // short replay. In return, the evictions of older slots made during the reply are not undone.
  virtual void mark_reply(int first) = 0;
  // Removes all tokens from `length` on, and earlier ones too if they would keep a trace of those. Returns
  // the new length, which is at most a trained context less unless a layer is recurrent; the session replays
  // from there.
  virtual int rewind(int length) = 0;
  // Makes the first `count` tokens attention sinks: from kMinSinks to max_sinks(), and within the budget.
  // Returns the new length, like rewind().
  virtual int set_sinks(int count) = 0;

  // Call before replaying up to `length` into a cache that holds only its sinks. Skips the tokens that would
  // end up further back than the model was trained to attend. Returns the new length.
  virtual int fast_forward(int /*length*/) { return length(); }
  // Keeps at most `length` tokens, and returns the pages beyond them to the system. Returns false, with
  // nothing changed, unless that is quick and leaves the cache exactly as it was at that length.
  virtual bool trim(int /*length*/) { return false; }

  // Changes the budget and keeps the length. Uses the workers.
  virtual void resize(std::uint64_t bytes) = 0;
  virtual void free_scratch() = 0;

  // Prefix caching: how many of `other`'s first tokens, up to `limit`, can be copied: they are uncompressed,
  // and would be here too. 0 for another kind of cache.
  virtual int reusable_prefix(const Cache& other, int limit) const = 0;
  // Replaces the contents with `other`'s first `length` tokens, bit-identical to prefilling them.
  virtual void copy_prefix(const Cache& other, int length) = 0;
  // Uses the workers. With the same budget, the copy behaves exactly as the original would.
  virtual std::unique_ptr<Cache> clone(std::uint64_t bytes) const = 0;

  // A cache for up to `tokens` more, which shares this one's memory as far as it can. Passes may use it only
  // while this one is unchanged. Its make_room() returns 0 when full, and it cannot rewind past its start.
  virtual std::unique_ptr<Cache> branch(int tokens) const = 0;

  // Its sections' names start with "cache.".
  virtual void save(format::ContainerWriter& file) const = 0;
  // Replaces the contents from a verified file that the same packed model saved with `length` tokens, of
  // which `sinks` become sinks. Keeps its own budget and policy, and uses the workers. Returns false, with
  // nothing changed, if the saved cache is of another kind, cannot fit, or was compressed with other sinks.
  // Calls `on_consumed` with each part of the file that is no longer needed.
  virtual bool load(const format::Container& file, int length, int sinks,
                    FunctionRef<void(Bytes)> on_consumed) = 0;
};

// Refuses a policy whose traits are out of range.
std::unique_ptr<Cache> make_cache(const CacheConfig& config, std::uint64_t bytes);

}  // namespace kinglet::cache
