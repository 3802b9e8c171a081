// Eviction loses nothing, but a sequence that is evicted again and again in mid-work would spend all its time
// on prefill, or never finish. This tells when it must compress instead.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/budget.h"

namespace kinglet::runtime {

class ThrashGuard {
 public:
  // Whether it should share the memory with others that take turns with it, and not evict them.
  bool shares() const { return strikes_ >= kMaxStrikes; }
  // The most bytes for its cache: the lowest of a limit that keeps falling before a prefill can end.
  std::uint64_t cap() const { return cap_; }

  // Whether even that has not helped, as when two of the smallest caches do not fit together. It then keeps
  // its lease for a whole prefill, and gives way to starved sequences that began earlier.
  bool is_starved() const { return evictions_ >= kMaxEvictions; }

  void note_eviction_in_mid_work() { evictions_ = std::min(evictions_ + 1, kMaxEvictions); }
  // Twice in one reply or prompt is enough. A session that is fed token by token may be idle in between.
  void note_peer(bool in_mid_work) {
    strikes_ = std::min(strikes_ + (in_mid_work ? kMaxStrikes / 2 : 1), kMaxStrikes);
  }
  void note_undisturbed_token() { strikes_ = shares() ? strikes_ : 0; }
  void note_fall(std::uint64_t ceiling) {
    if (++stalls_ >= kMaxStalls) cap_ = std::min(cap_, ceiling);
  }
  void note_all_run() { stalls_ = 0; }

  void stop_sharing() { strikes_ = 0; }
  void end_work() {
    cap_ = kNoLimit;
    evictions_ = 0;
  }

 private:
  static constexpr int kMaxStrikes = 8;
  static constexpr int kMaxStalls = 3;
  static constexpr int kMaxEvictions = 8;

  int strikes_ = 0;
  int stalls_ = 0;
  int evictions_ = 0;
  std::uint64_t cap_ = kNoLimit;
};

}  // namespace kinglet::runtime
