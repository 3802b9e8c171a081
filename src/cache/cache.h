// All that a session's layers remember, under one count of bytes. One thread at a time may call it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/workers.h"
#include "format/container.h"
#include "graph/modules.h"
#include "kinglet/cache.h"

namespace kinglet::cache {

constexpr int kMinPinned = 4;  // models park their spare attention on the first tokens
constexpr int kMinContext = 16;

// What a cache is for. It borrows from the model.
struct CacheConfig {
  const kernels::Kernels* path = nullptr;
  const graph::Graph* graph = nullptr;
  std::span<const float* const> profiles;  // by layer
  Workers* workers = nullptr;              // used by the calls that say so, which need the model's turn
  std::shared_ptr<const CachePolicy> policy;
  int context = 0;       // the most slots in a head; at least kMinContext, unless the policy is full()
  Work* work = nullptr;  // make_room() adds what it reads

  bool is_full() const { return policy == CachePolicy::full(); }
  int max_pinned() const { return context - context / 4; }

  // Holds `context` tokens uncompressed. More would not be used.
  std::uint64_t max_bytes() const;
  // The smallest cache that can go on for ever. For full(), the same as max_bytes().
  std::uint64_t min_bytes(int pinned) const;
  // What a cache of `bytes` needs besides, to compress itself. It never falls as `bytes` grows.
  std::uint64_t scratch_bytes(std::uint64_t bytes) const;
};

// What a cache has lost. Both are 0 while it is uncompressed, and load() counts from 0.
struct Compression {
  std::uint64_t budget = 0;  // the lowest under which it has compressed what it holds
  int count = 0;             // rises with each further loss
};

// A call that fails leaves it as it was. Any count of bytes is between the design's least and most.
class Cache {
 public:
  virtual ~Cache() = default;

  virtual graph::LayerStates& states() = 0;
  virtual int length() const = 0;  // in tokens
  virtual int pinned() const = 0;
  virtual CacheStatus status() const = 0;
  virtual Compression compression() const { return {}; }

  // How many tokens the next pass may add: at least 1, unless a full() cache is at its context. If there is
  // no room, it compresses first, on the workers. That neither allocates nor fails.
  virtual int make_room() = 0;
  // Before a pass that adds `count` tokens, and after one that was stopped.
  virtual void extend(int count) = 0;
  virtual void retract(int count) = 0;
  // A reply starts at this token. Apps often take replies back, so that costs at most a short replay. In
  // return, the choice of older slots that was made meanwhile stands.
  virtual void mark_reply(int first) = 0;
  // Forgets all tokens from `length` on, and earlier ones too if those cannot be kept without a trace of
  // them. Returns how many are left, which is at most a trained context fewer; the session replays from
  // there.
  virtual int rewind(int length) = 0;
  // Keeps the first `count` tokens whole for ever: from kMinPinned to max_pinned(), and within the bytes.
  // Returns how many tokens are left, like rewind().
  virtual int pin(int count) = 0;

  // For a cache that holds just its pinned tokens, and is to hold `length` again: passes over those that
  // would end up further back than the model was trained to look. Returns its new length.
  virtual int skip_towards(int /*length*/) { return length(); }
  // Keeps at most `length` tokens, and gives the pages beyond them back to the system. Returns false, with
  // nothing changed, unless that is quick and leaves the cache exactly as it was at that length.
  virtual bool trim(int /*length*/) { return false; }

  // Keeps the length. Uses the workers.
  virtual void resize(std::uint64_t bytes) = 0;
  virtual void free_scratch() = 0;

  // How many of `other`'s first tokens are uncompressed and would fit here so. 0 for another kind of cache.
  virtual int can_adopt(const Cache& other) const = 0;
  // Replaces all that it holds with `other`'s first `length` tokens, bit for bit as if it had read them.
  virtual void adopt(const Cache& other, int length) = 0;
  // Uses the workers. With the same bytes, the copy goes on exactly as the original would.
  virtual std::unique_ptr<Cache> clone(std::uint64_t bytes) const = 0;

  // A cache for up to `tokens` more, which shares this one's memory as far as it can. Passes may use it only
  // while this one is unchanged. Its make_room() returns 0 where it ends, and it cannot rewind past its
  // start.
  virtual std::unique_ptr<Cache> branch(int tokens) const = 0;

  // Its sections' names start with "cache.".
  virtual void save(format::ContainerWriter& file) const = 0;
  // Takes the place of all that it holds, from a verified file that the same packed model saved with `length`
  // tokens, and pins `pinned` of them. Keeps its own bytes and policy, and uses the workers. Returns false,
  // with nothing changed, if that cache was of another kind, cannot fit, or was compressed around other
  // pinned tokens. `read` is told of each part of the file that is no longer needed.
  virtual bool load(const format::Container& file, int length, int pinned, FunctionRef<void(Bytes)> read) = 0;
};

// Refuses a policy whose traits are out of range.
std::unique_ptr<Cache> make_cache(const CacheConfig& design, std::uint64_t bytes);

}  // namespace kinglet::cache
