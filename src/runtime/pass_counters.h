// Per-phase counters of a model's tokens, time and memory traffic, and the duty cycle of thermal throttling.
#pragma once

#include <mutex>

#include "base/fair_mutex.h"
#include "base/rate_limiter.h"
#include "kinglet/model.h"

namespace kinglet::runtime {

enum class Phase { kPrompt, kDecoding };

class PassCounters {
 public:
  // For the holder of the engine lock: the counters of the current pass, and the call that totals them.
  PhaseTraffic& open() { return open_; }
  void close(Phase phase, RateLimiter::Time began, RateLimiter::Time ended, int threads);

  // For any thread.
  Traffic traffic() const;
  void set_thermal(Thermal state);
  RateLimiter::Time rested_at() const;

 private:
  PhaseTraffic open_;
  mutable FairMutex mutex_;
  Traffic traffic_;
  double duty_ = 1;  // the fraction of the time that passes may run
  RateLimiter rest_;
};

}  // namespace kinglet::runtime
