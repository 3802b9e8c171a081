// A rate limiter, for reply pacing and thermal throttling: it tracks when the next work may start.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/function_ref.h"

namespace kinglet {

class RateLimiter {
 public:
  using Clock = std::chrono::steady_clock;
  using Time = Clock::time_point;

  static Clock::duration to_duration(double seconds) {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  }

  Time due() const { return due_; }
  // Delays the next work until `seconds` after this work began, or was due. Idle time earns no burst.
  void charge(Time began, double seconds) { due_ = std::max(due_, began) + to_duration(seconds); }

 private:
  Time due_{};
};

// Sleeps in short intervals and calls `due` after each, so that a cancel or a new limit soon takes effect.
inline void sleep_until(FunctionRef<RateLimiter::Time()> due) {
  constexpr std::chrono::milliseconds kMaxSleep{100};  // each wakeup costs some CPU time
  for (RateLimiter::Time time = due(), now; time > (now = RateLimiter::Clock::now()); time = due())
    std::this_thread::sleep_until(std::min(time, now + kMaxSleep));
}

}  // namespace kinglet
