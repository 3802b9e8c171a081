#include "runtime/pass_counters.h"

#include <utility>

#include "base/error.h"

namespace kinglet {
namespace {

constexpr double kMaxThrottleSeconds = 15;  // a pass in which the app was suspended seems to have taken hours

constexpr Work PhaseTraffic::* kParts[] = {&PhaseTraffic::weights, &PhaseTraffic::cache,
                                           &PhaseTraffic::adapters, &PhaseTraffic::draft};

}  // namespace

PhaseTraffic PhaseTraffic::since(const PhaseTraffic& earlier) const noexcept {
  PhaseTraffic difference = {.tokens = tokens - earlier.tokens,
                             .seconds = seconds - earlier.seconds,
                             .thread_seconds = thread_seconds - earlier.thread_seconds};
  for (const auto part : kParts)
    difference.*part = {(this->*part).bytes - (earlier.*part).bytes,
                        (this->*part).operations - (earlier.*part).operations};
  return difference;
}

namespace runtime {

void PassCounters::end_pass(Phase phase, RateLimiter::Time began, RateLimiter::Time ended, int threads) {
  const PhaseTraffic pass = std::exchange(current_, {});
  const double seconds = std::chrono::duration<double>(ended - began).count();
  const std::lock_guard lock(mutex_);
  PhaseTraffic& sum = phase == Phase::kPrefill ? traffic_.prompt : traffic_.decoding;
  for (const auto part : kParts) sum.*part += pass.*part;
  sum.tokens += pass.tokens;
  sum.seconds += seconds;
  sum.thread_seconds += seconds * threads;
  if (duty_cycle_ < 1)
    throttle_.charge(began, std::min(seconds / duty_cycle_, seconds + kMaxThrottleSeconds));
}

Traffic PassCounters::traffic() const {
  const std::lock_guard lock(mutex_);
  return traffic_;
}

void PassCounters::set_thermal(Thermal state) {
  if (state < Thermal::kNominal || state > Thermal::kCritical)
    fail(ErrorCode::kInvalidArgument, "the thermal state must be from 0 to 3, not {}",
         static_cast<int>(state));
  const double duty = 1 - 0.25 * static_cast<int>(state);
  const std::lock_guard lock(mutex_);
  if (duty > std::exchange(duty_cycle_, duty)) throttle_ = {};
}

RateLimiter::Time PassCounters::throttled_until() const {
  const std::lock_guard lock(mutex_);
  return throttle_.due();
}

}  // namespace runtime
}  // namespace kinglet
