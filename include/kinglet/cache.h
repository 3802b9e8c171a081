// What a session's cache does once it is full. Until then every policy but full() holds each token in 8 bits.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace kinglet {

// One attention head's older slots, oldest first. A slot began as one token; others may have merged into it.
struct CacheSlots {
  int layer = 0;
  int head = 0;
  int tokens = 0;                    // that the session has read
  std::span<const int> positions;    // of each slot's own token; -1 once it is too far back to be told apart
  std::span<const float> attention;  // its recent share of the head's attention, times the size of its value
  std::span<const float> novelty;    // its key's distance from the head's mean key; typically about 1
};

// Sessions share a policy and call it from several threads at once. It must not call Kinglet.
class CachePolicy {
 public:
  struct Traits {
    int key_bits = 8;  // of older slots: 2, 3, 4 or 8. Slots go only when these too have filled the cache.
    int value_bits = 8;
    bool merges = false;  // whether a slot that goes is folded into the most similar one near it
    // Whether heads that look up facts from far back keep more slots and bits than others. Packing finds
    // them.
    bool favours_heads = false;
  };

  static std::shared_ptr<const CachePolicy> tiered() noexcept;  // fewer bits first, and then merging
  static std::shared_ptr<const CachePolicy> merge() noexcept;   // 8 bits, with merging
  static std::shared_ptr<const CachePolicy> window() noexcept;  // 8 bits; the oldest go
  // Floats, never compressed: the session ends at its context.
  static std::shared_ptr<const CachePolicy> full() noexcept;

  virtual ~CachePolicy() = default;

  virtual Traits traits() const noexcept = 0;  // always the same
  // Writes each slot's worth. The lowest go, and the older of two equals. Pinned tokens and the very newest
  // are never offered.
  virtual void rank(const CacheSlots& slots, std::span<float> worth) const noexcept = 0;
};

struct CacheStatus {
  std::uint64_t budget = 0;  // the bytes at which it compresses, with all that describes its slots
  std::uint64_t bytes = 0;   // those in use; next to none once it has been evicted
  bool compressed = false;   // some history has fewer bits than it had, or is gone
  bool merged = false;       // some tokens have no slot of their own any more
};

}  // namespace kinglet
