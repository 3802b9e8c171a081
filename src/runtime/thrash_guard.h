// Detects KV cache thrashing. Eviction loses nothing, but a sequence that is evicted repeatedly in
// mid-request would do little but prefill, or never finish. This decides when it must compress instead.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/budget.h"

namespace kinglet::runtime {

class ThrashGuard {
 public:
  // Whether it should split the memory with the sequences that alternate with it, instead of evicting them.
  bool should_share() const { return strikes_ >= kMaxStrikes; }
  // A cap on its cache's bytes: the lowest ceiling seen, if that keeps dropping before a prefill can finish.
  std::uint64_t cap() const { return cap_; }

  // Whether even sharing has not helped, as when two of the smallest caches do not fit together. It then
  // keeps its lease for a whole prefill, and yields to starved sequences that began earlier.
  bool is_starved() const { return evictions_ >= kMaxEvictions; }

  void note_eviction_in_mid_work() { evictions_ = std::min(evictions_ + 1, kMaxEvictions); }
  // Two in one reply or prefill are enough. A session fed token by token takes more, as it may just be idle.
  void note_peer_eviction(bool in_mid_work) {
    strikes_ = std::min(strikes_ + (in_mid_work ? kMaxStrikes / 2 : 1), kMaxStrikes);
  }
  void note_undisturbed_token() { strikes_ = should_share() ? strikes_ : 0; }
  void note_ceiling_drop(std::uint64_t ceiling) {
    if (++ceiling_drops_ >= kMaxCeilingDrops) cap_ = std::min(cap_, ceiling);
  }
  void note_none_pending() { ceiling_drops_ = 0; }

  void stop_sharing() { strikes_ = 0; }
  void end_work() {
    cap_ = kNoLimit;
    evictions_ = 0;
  }

 private:
  static constexpr int kMaxStrikes = 8;
  static constexpr int kMaxCeilingDrops = 3;
  static constexpr int kMaxEvictions = 8;

  int strikes_ = 0;
  int ceiling_drops_ = 0;
  int evictions_ = 0;
  std::uint64_t cap_ = kNoLimit;
};

}  // namespace kinglet::runtime
