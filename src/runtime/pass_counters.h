// Per-phase counters of a model's tokens, time and memory traffic, and the duty cycle of thermal throttling.
#pragma once

#include <mutex>

#include "base/fair_mutex.h"
#include "base/rate_limiter.h"
#include "kinglet/model.h"

namespace kinglet::runtime {

enum class Phase { kPrefill, kDecoding };

class PassCounters {
 public:
  // For the holder of the engine lock: the counters of the current pass, and the call that totals them.
  PhaseTraffic& current() { return current_; }
  void end_pass(Phase phase, RateLimiter::Time began, RateLimiter::Time ended, int threads);

  // For any thread.
  Traffic traffic() const;
  void set_thermal(Thermal state);
  RateLimiter::Time throttled_until() const;

 private:
  PhaseTraffic current_;
  mutable FairMutex mutex_;
  Traffic traffic_;
  double duty_cycle_ = 1;  // the fraction of the time that passes may run
  RateLimiter throttle_;
};

}  // namespace kinglet::runtime
