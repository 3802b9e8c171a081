// Benchmarks prefill, decoding and energy per token on whole models with random weights.
#include <optional>

#include "bench/harness.h"
#include "bench/random_model.h"
#include "device/measure.h"
#include "device/meters.h"
#include "device/speed.h"
#include "runtime/access.h"
#include "runtime/engine.h"

namespace kinglet::bench {
namespace {

// Keeps only one model open, to fit a phone's memory.
const Model& model_of(const Shape& shape, const BenchConfig& config, bool has_scan) {
  static std::optional<Model> model;
  static const Shape* current = nullptr;
  static bool current_has_scan = false;
  if (current == &shape && current_has_scan == has_scan) return *model;
  model.reset();
  model = open_random_model(shape, {.threads = config.threads, .kernels = config.path->name}, has_scan);
  current_has_scan = has_scan;
  current = &shape;
  return *model;
}

// Runs the same workload for a fixed time, to read the energy meter and the traffic counters.
TokenCost cost_of(const Model& model, const device::SpeedOptions& options, EnergyMeter* meter) {
  const double seconds = meter != nullptr ? 4 : 0.1;
  device::Workload workload(
      runtime::Access::engine(model),
      options.prompt > 0 ? device::Workload::Shape{runtime::Phase::kPrefill, options.prompt}
                         : device::Workload::Shape{runtime::Phase::kDecoding, options.depth, options.batch});
  const device::Measurement measurement = device::measure_workload(workload, meter, seconds);
  return measurement.per_token(meter != nullptr ? std::optional(device::idle_watts(*meter, seconds))
                                                : std::nullopt);
}

void whole_model(benchmark::State& state, const BenchConfig& config, const Shape* shape,
                 const device::SpeedOptions& options, bool has_scan) {
  static const std::shared_ptr<EnergyMeter> kMeter = device::choose_meter("auto", "/sys").meter;
  const Model& model = model_of(*shape, config, has_scan);
  while (state.KeepRunning()) {
    const TokenCost cost = cost_of(model, options, kMeter.get());
    state.counters["mJ/token"] = 1e3 * cost.joules;
    state.SetLabel(kMeter ? "measured" : "modelled");
    const device::Speed speed = device::measure_speed(model, options);
    const double rate = state.counters["tokens/s"] = speed.prefill_tokens_per_s + speed.decode_tokens_per_s;
    state.SetIterationTime((options.prompt + options.generate * options.batch) / rate);
    report_rates(state, config, rate * cost.operations, rate * cost.bytes);
  }
}

void register_shapes(const BenchConfig& config, std::span<const Shape> shapes) {
  for (const Shape& shape : shapes) {
    const auto add = [&](const std::string& label, const device::SpeedOptions& options,
                         bool has_scan = false) {
      benchmark::RegisterBenchmark(fmt::format("{}/{}", shape.name, label).c_str(), whole_model, config,
                                   &shape, options, has_scan)
          ->UseManualTime()
          ->Iterations(1)
          ->Unit(benchmark::kMillisecond);
    };
    add("prompt:512", {.prompt = 512, .generate = 0});
    for (const int batch : {1, 2, 4, 8})
      add(fmt::format("decode/batch:{}", batch), {.prompt = 0, .generate = 32, .batch = batch, .runs = 5});
    add("decode/depth:4096", {.prompt = 0, .generate = 32, .depth = 4096, .runs = 5});
    add("decode/two_stage_head", {.prompt = 0, .generate = 32, .runs = 5}, true);
  }
}

void register_all(const BenchConfig& config) {
  register_shapes(config, kShapes);
  register_shapes(config, kFamilyShapes);
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run(argc, argv, kinglet::bench::register_all); }
