#include "device/measure.h"

#include <cmath>
#include <thread>

#include "base/progress.h"
#include "base/stopwatch.h"
#include "runtime/access.h"

namespace kinglet {
namespace device {
namespace {

constexpr double kPollSeconds = 0.1;  // a phone's gauge changes about every quarter of a second

// The warm-up to discard: a gauge lags, and a processor takes a moment to change its clock.
double warm_up_seconds(double seconds) { return std::min(seconds / 4, 1.0); }

class MeterWindow {
 public:
  explicit MeterWindow(EnergyMeter* meter) : meter_(meter), first_(read()) {}

  double seconds() const { return stopwatch_.seconds(); }
  void poll() {
    if (seconds() - polled_ < kPollSeconds) return;
    polled_ = seconds();
    read();
  }
  double joules() {
    const double used = read() - first_;
    if (!std::isfinite(used) || used < 0)
      fail(ErrorCode::kInvalidArgument, "the {} meter went from {} to {} joules, but must only rise",
           meter_->name(), first_, first_ + used);
    return used;
  }

 private:
  double read() { return meter_ != nullptr ? unwrap(meter_->joules()) : 0; }

  EnergyMeter* meter_;
  double first_;
  Stopwatch stopwatch_;
  double polled_ = 0;
};

}  // namespace

void check_seconds(double seconds) {
  if (!(seconds > 0 && seconds <= 3600))
    fail(ErrorCode::kInvalidArgument, "the seconds must be above 0 and at most 3,600, not {}", seconds);
}

Measurement measure_workload(Workload& workload, EnergyMeter* meter, double seconds,
                             FunctionRef<void()> on_step) {
  const auto pass = [&](MeterWindow& window) {
    if (on_step) on_step();
    workload.pass();
    window.poll();
  };
  MeterWindow warm_up(meter);
  do pass(warm_up);
  while (meter != nullptr && warm_up.seconds() < warm_up_seconds(seconds));  // one pass pages in the weights
  workload.restart();

  const PhaseTraffic before = workload.traffic();
  MeterWindow window(meter);
  do pass(window);
  while (window.seconds() < seconds - (meter != nullptr ? warm_up_seconds(seconds) : 0) ||
         workload.is_mid_prefill());
  return {workload.traffic().since(before), window.seconds(), window.joules()};
}

double idle_watts(EnergyMeter& meter, double seconds, FunctionRef<void()> on_step) {
  const auto wait = [&](double span) {
    MeterWindow window(&meter);
    do {
      if (on_step) on_step();
      std::this_thread::sleep_for(RateLimiter::to_duration(std::min(kPollSeconds, span)));
      window.poll();
    } while (window.seconds() < span);
    return window.joules() / window.seconds();
  };
  wait(warm_up_seconds(seconds));
  return wait(seconds - warm_up_seconds(seconds));
}

TokenCost Measurement::per_token(std::optional<double> idle_watts) const {
  const auto tokens = static_cast<double>(traffic.tokens);
  const double above_idle = idle_watts ? joules - *idle_watts * seconds : EnergyModel().joules(traffic);
  return {tokens / seconds, above_idle / tokens, static_cast<double>(traffic.total().bytes) / tokens,
          static_cast<double>(traffic.total().operations) / tokens};
}

}  // namespace device

double EnergyModel::joules(const PhaseTraffic& traffic) const noexcept {
  return watts_per_thread * traffic.thread_seconds +
         joules_per_byte * static_cast<double>(traffic.total().bytes) +
         joules_per_operation * static_cast<double>(traffic.total().operations);
}

Result<EnergyUse> measure_energy(const Model& model, const EnergyOptions& options) noexcept {
  return guarded([&] {
    device::check_seconds(options.seconds);
    if (options.prompt < 1 || options.depth < 0)
      fail(ErrorCode::kInvalidArgument,
           "the prompt needs at least one token, and the depth may not be negative");
    EnergyMeter* const meter = options.meter.get();
    const Stopwatch stopwatch;
    const auto notify = [&] {
      report_progress(options.progress,
                      std::min(stopwatch.seconds() / options.seconds / (meter != nullptr ? 3 : 2), 1.0),
                      "measuring");
    };
    const auto measure_phase = [&](runtime::Phase phase, int tokens) {
      const auto report_and_continue = [&] {
        notify();
        return false;
      };
      device::Workload workload(runtime::Access::engine(model), {phase, tokens}, report_and_continue);
      const device::Measurement measurement =
          device::measure_workload(workload, meter, options.seconds, notify);
      if (meter != nullptr && measurement.joules == 0)
        fail(ErrorCode::kUnsupported,
             "the {} meter did not move in {:.2g} seconds of work. Measure for longer, or use another.",
             meter->name(), measurement.seconds);
      return measurement;
    };
    const device::Measurement decoding = measure_phase(runtime::Phase::kDecoding, options.depth);
    const device::Measurement prompt = measure_phase(runtime::Phase::kPrefill, options.prompt);
    std::optional<double> idle;
    if (meter != nullptr) idle = device::idle_watts(*meter, options.seconds, notify);
    return EnergyUse{prompt.per_token(idle), decoding.per_token(idle), idle.has_value(), idle.value_or(0)};
  });
}

}  // namespace kinglet
