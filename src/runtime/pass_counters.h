// A model's account of its work, and of the rest that a hot device is owed for it.
#pragma once

#include <mutex>

#include "base/fair_mutex.h"
#include "base/rate_limiter.h"
#include "kinglet/model.h"

namespace kinglet::runtime {

enum class Phase { kPrompt, kDecoding };

class PassCounters {
 public:
  // For the thread that has the model's turn: that turn's work, and then its end.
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
  double duty_ = 1;  // the share of the time that it may work
  RateLimiter rest_;
};

}  // namespace kinglet::runtime
