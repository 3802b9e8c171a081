// Whole models with random weights. Each is written to the temporary folder, mapped, and unlinked.
#include <unistd.h>

#include <optional>

#include "bench/harness.h"
#include "bench/random_model.h"
#include "eval/speed.h"
#include "runtime/access.h"
#include "runtime/engine.h"

namespace kinglet::bench {
namespace {

// One at a time, for a phone's sake.
const Model& model_of(const Shape& shape, const Setting& setting) {
  static std::optional<Model> model;
  static const Shape* current = nullptr;
  if (current == &shape) return *model;
  model.reset();
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("random-{}.kinglet", getpid());
  write_random_model(shape, path);
  Result<Model> opened = Model::open(path, {.threads = setting.threads, .kernels = setting.path->name});
  std::filesystem::remove(path);
  model = unwrap(std::move(opened));
  current = &shape;
  return *model;
}

// Of the layers' matrices, and of attention over `slots` tokens.
double body_macs(const graph::Graph& graph, double slots) {
  auto macs = static_cast<double>(graph.parameters() - graph.weights[graph.head()].size());
  for (const graph::Layer& layer : graph.layers)
    macs += 2 * slots * layer.attention.heads * layer.attention.head_size;
  return macs;
}

void whole_model(benchmark::State& state, const Setting& setting, const Shape* shape,
                 const eval::SpeedOptions& options) {
  const Model& model = model_of(*shape, setting);
  const graph::Graph& graph = runtime::Access::engine(model)->graph();
  while (state.KeepRunning()) {
    const eval::Speed speed = eval::measure_speed(model, options);
    const auto bytes = static_cast<double>(speed.bytes_per_token);
    const double rate = state.counters["tokens/s"] = speed.prefill_tokens_per_s + speed.decode_tokens_per_s;
    state.SetIterationTime((options.prompt + options.generate * options.batch) / rate);
    if (options.prompt > 0) {
      // The last layer needs only its keys and values for all tokens but the last.
      const double layers = (graph.layer_count() - 1.0) / graph.layer_count();
      report(state, setting, rate * layers * body_macs(graph, options.prompt / 2.0),
             rate * bytes / runtime::kPassRows);
    } else {
      const auto head = static_cast<double>(graph.weights[graph.head()].size());
      report(state, setting, rate * (head + body_macs(graph, options.depth + options.generate / 2.0)),
             rate * bytes);
    }
  }
}

void register_all(const Setting& setting) {
  for (const Shape& shape : kShapes) {
    const auto add = [&](const std::string& work, const eval::SpeedOptions& options) {
      benchmark::RegisterBenchmark(fmt::format("{}/{}", shape.name, work).c_str(), whole_model, setting,
                                   &shape, options)
          ->UseManualTime()
          ->Iterations(1)
          ->Unit(benchmark::kMillisecond);
    };
    add("prompt:512", {.prompt = 512, .generate = 0});
    for (const int batch : {1, 2, 4, 8})
      add(fmt::format("decode/batch:{}", batch), {.prompt = 0, .generate = 32, .batch = batch, .runs = 5});
    add("decode/depth:4096", {.prompt = 0, .generate = 32, .depth = 4096, .runs = 5});
  }
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run(argc, argv, kinglet::bench::register_all); }
