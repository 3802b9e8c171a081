#include "runtime/pass_counters.h"

#include <utility>

#include "base/error.h"

namespace kinglet {
namespace {

constexpr double kLongestRest = 15;  // a pass in which the app was suspended seems to have taken hours

constexpr Work PhaseTraffic::* kParts[] = {&PhaseTraffic::weights, &PhaseTraffic::cache,
                                           &PhaseTraffic::adapters, &PhaseTraffic::draft};

}  // namespace

PhaseTraffic PhaseTraffic::since(const PhaseTraffic& earlier) const noexcept {
  PhaseTraffic rest = {.tokens = tokens - earlier.tokens,
                       .seconds = seconds - earlier.seconds,
                       .thread_seconds = thread_seconds - earlier.thread_seconds};
  for (const auto part : kParts)
    rest.*part = {(this->*part).bytes - (earlier.*part).bytes,
                  (this->*part).operations - (earlier.*part).operations};
  return rest;
}

namespace runtime {

void PassCounters::close(Phase phase, RateLimiter::Time began, RateLimiter::Time ended, int threads) {
  const PhaseTraffic turn = std::exchange(open_, {});
  const double seconds = std::chrono::duration<double>(ended - began).count();
  const std::lock_guard lock(mutex_);
  PhaseTraffic& sum = phase == Phase::kPrompt ? traffic_.prompt : traffic_.decoding;
  for (const auto part : kParts) sum.*part += turn.*part;
  sum.tokens += turn.tokens;
  sum.seconds += seconds;
  sum.thread_seconds += seconds * threads;
  if (duty_ < 1) rest_.charge(began, std::min(seconds / duty_, seconds + kLongestRest));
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
  if (duty > std::exchange(duty_, duty)) rest_ = {};
}

RateLimiter::Time PassCounters::rested_at() const {
  const std::lock_guard lock(mutex_);
  return rest_.due();
}

}  // namespace runtime
}  // namespace kinglet
