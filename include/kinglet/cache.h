// KV cache policies: how a session's cache is compressed once it is full. Until then, every policy but full()
// stores each token at 8 bits.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace kinglet {

// One attention head's candidates for eviction, oldest first. A slot holds one token's key and value, and
// other tokens may have been merged into it.
struct CacheSlots {
  int layer = 0;
  int head = 0;
  int tokens = 0;                    // how many the session has processed
  std::span<const int> positions;    // of each slot's own token; -1 once it is too far back to be told apart
  std::span<const float> attention;  // its recent share of the head's attention, times its value's magnitude
  std::span<const float> novelty;    // its key's distance from the head's mean key; typically about 1
};

// Sessions share a policy and call it from several threads at once. A policy must not call Kinglet.
class CachePolicy {
 public:
  struct Traits {
    // Bit widths of older slots: 2, 3, 4 or 8. Eviction starts only when the cache is full even at these.
    int key_bits = 8;
    int value_bits = 8;
    bool merges = false;  // whether an evicted slot is merged into the most similar one near it
    // Whether retrieval heads, which look up facts from far back, keep more slots and bits than other heads.
    // pack() identifies them.
    bool favours_heads = false;
  };

  static std::shared_ptr<const CachePolicy> tiered() noexcept;  // fewer bits first, and then merging
  static std::shared_ptr<const CachePolicy> merge() noexcept;   // 8 bits, with merging
  static std::shared_ptr<const CachePolicy> window() noexcept;  // 8 bits; evicts the oldest
  // Keys and values as floats, never compressed: the session cannot grow past its context.
  static std::shared_ptr<const CachePolicy> full() noexcept;

  virtual ~CachePolicy() = default;

  virtual Traits traits() const noexcept = 0;  // must always return the same
  // Writes each slot's importance to `worth`. The lowest are evicted, and on a tie the older. Pinned tokens
  // (attention sinks) and the newest tokens are never candidates.
  virtual void rank(const CacheSlots& slots, std::span<float> worth) const noexcept = 0;
};

struct CacheStatus {
  std::uint64_t budget = 0;  // the size at which the cache compresses, slot metadata included
  std::uint64_t bytes = 0;   // in use; almost 0 once the whole cache has been evicted
  bool compressed = false;   // some history has been requantized to fewer bits, or evicted
  bool merged = false;       // some tokens have no slot of their own any more
};

}  // namespace kinglet
