// Benchmarks forward passes of a few tokens: chat turns, draft trees and small batches. If reading the
// weights overlapped multiplying perfectly, a pass would take the longer of one decoding step and its tokens
// at the prefill rate. That is its limit.
#include <algorithm>
#include <optional>

#include "base/error.h"
#include "bench/harness.h"
#include "bench/random_model.h"
#include "device/speed.h"

namespace kinglet::bench {
namespace {

struct TimedModel {
  const Shape* shape;
  Model model;
  double prefill_ms_per_token;
};

// Keeps only one model open, to fit a phone's memory.
const TimedModel& model_of(const Shape& shape, const BenchConfig& config) {
  static std::optional<TimedModel> current;
  if (current && current->shape == &shape) return *current;
  current.reset();
  const Model model = open_random_model(shape, {.threads = config.threads, .kernels = config.path->name});
  const device::Speed speed = device::measure_speed(model, {.prompt = 512, .generate = 0});
  return current.emplace(TimedModel{&shape, model, 1e3 / speed.prefill_tokens_per_s});
}

// The tokens are of different sessions, each with its own KV cache and logits.
double batch_ms(const Model& model, int tokens) {
  const device::SpeedOptions options{
      .prompt = 0, .generate = tokens <= 16 ? 8 : 3, .batch = tokens, .runs = 1};
  return 1e3 * tokens / device::measure_speed(model, options).decode_tokens_per_s;
}

// The tokens are one session's, and the last gets logits.
double turn_ms(const Model& model, int tokens) {
  const device::SpeedOptions options{.prompt = tokens, .generate = 0, .runs = 5};
  return 1e3 * tokens / device::measure_speed(model, options).prefill_tokens_per_s;
}

void pass(benchmark::State& state, const BenchConfig& config, const Shape* shape,
          double (*pass_ms)(const Model&, int), int tokens) {
  const TimedModel& timed = model_of(*shape, config);
  while (state.KeepRunning()) {
    const double limit = std::max(batch_ms(timed.model, 1), tokens * timed.prefill_ms_per_token);
    const double elapsed = pass_ms(timed.model, tokens);
    state.SetIterationTime(elapsed / 1e3);
    state.counters["limit_ms"] = limit;
    state.counters["over_limit"] = elapsed / limit;
  }
}

void register_all(const BenchConfig& config) {
  for (const Shape& shape : kShapes) {
    for (const auto& [kind, pass_ms] : {std::pair("turn", &turn_ms), std::pair("batch", &batch_ms)}) {
      for (const int tokens : {1, 2, 4, 6, 8, 9, 12, 16, 32, 64}) {
        const std::string name = fmt::format("{}/{}:{}", shape.name, kind, tokens);
        benchmark::RegisterBenchmark(name.c_str(), pass, config, &shape, pass_ms, tokens)
            ->UseManualTime()
            ->Iterations(1)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run(argc, argv, kinglet::bench::register_all); }
