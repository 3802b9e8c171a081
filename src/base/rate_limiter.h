// Spreads work over time, by sleeping.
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

  static Clock::duration span(double seconds) {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  }

  Time due() const { return due_; }
  // Work that began then has used up so many seconds. Time that went unused earns no burst.
  void charge(Time began, double seconds) { due_ = std::max(due_, began) + span(seconds); }

 private:
  Time due_{};
};

// It asks for the time again after each nap, so that a cancel or a new limit soon counts.
inline void sleep_until(FunctionRef<RateLimiter::Time()> due) {
  constexpr std::chrono::milliseconds kMaxSleep{100};  // each waking costs some CPU time
  for (RateLimiter::Time time = due(), now; time > (now = RateLimiter::Clock::now()); time = due())
    std::this_thread::sleep_until(std::min(time, now + kMaxSleep));
}

}  // namespace kinglet
