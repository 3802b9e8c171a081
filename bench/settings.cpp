// Checks the auto-tuner: times every thread placement that it could choose, with more prefill chunk sizes,
// against the settings in a profile. The candidates are interleaved.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/stopwatch.h"
#include "bench/harness.h"
#include "device/search.h"
#include "device/workload.h"
#include "runtime/access.h"

namespace kinglet::bench {
namespace {

using runtime::Engine;
using runtime::Phase;
using runtime::Settings;

constexpr int kPrompt = 512;
constexpr int kDecoded = 32;

double tokens_per_second(device::Workload& workload, Phase phase) {
  workload.restart();
  const Stopwatch stopwatch;
  for (int pass = 0; pass < (phase == Phase::kDecoding ? kDecoded : 1) || workload.is_mid_prefill(); ++pass)
    workload.pass();
  return (phase == Phase::kDecoding ? kDecoded : kPrompt) / stopwatch.seconds();
}

void sweep(const std::shared_ptr<Engine>& engine, Phase phase, const Settings& tuned, int rounds) {
  const bool is_prompt = phase == Phase::kPrefill;
  std::vector<Settings> all;
  for (const device::Candidate& candidate : device::candidates_for(clusters())) {
    for (int chunk = runtime::kPassRows; chunk >= (is_prompt ? runtime::kMinPromptChunk : runtime::kPassRows);
         chunk /= 2)
      all.push_back({candidate.placement, candidate.placement, chunk});
  }
  device::Workload workload(engine, {phase, is_prompt ? kPrompt : 0});
  std::vector<std::vector<double>> rates(all.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t index = 0; index < all.size(); ++index) {
      engine->runner().apply_settings(all[index]);
      rates[index].push_back(tokens_per_second(workload, phase));
    }
  }
  double best = 0;
  for (std::vector<double>& samples : rates) {
    std::ranges::sort(samples);
    best = std::max(best, samples[rounds / 2]);
  }
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Settings& settings = all[index];
    const bool is_tuned = is_prompt
                              ? settings.prompt == tuned.prompt && settings.prompt_chunk == tuned.prompt_chunk
                              : settings.decoding == tuned.decoding;
    fmt::print("{:<9} threads {:2} chunk {:3} {:8.1f} tokens/s {:6.1f}% of the best, CPUs [{}]{}\n",
               is_prompt ? "prompt" : "decoding", settings.prompt.threads, settings.prompt_chunk,
               rates[index][rounds / 2], 100 * rates[index][rounds / 2] / best,
               fmt::join(settings.prompt.cpus, " "), is_tuned ? "  <- tuned" : "");
  }
}

void measure(std::span<char*> arguments) {
  if (arguments.size() < 2 || arguments.size() > 3)
    fail(ErrorCode::kInvalidArgument, "give a packed model, a profile, and perhaps --rounds=N");
  const int rounds = arguments.size() == 3 ? parse_int_flag(arguments[2], 1, 1000) : 5;
  const auto open = [&] { return unwrap(Model::open(arguments[0], {.profile = arguments[1]})); };
  if (!open().info().tuned) {
    const Stopwatch stopwatch;
    unwrap(tune(open(), arguments[1]));
    fmt::print("Tuned in {:.0f} s\n", stopwatch.seconds());
  }
  const Model model = open();
  const Engine& tuned = *runtime::Access::engine(model);
  const auto engine =
      std::make_shared<Engine>(tuned, device::max_threads(device::candidates_for(clusters())));
  for (const Phase phase : {Phase::kDecoding, Phase::kPrefill})
    sweep(engine, phase, tuned.runner().settings(), rounds);
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run_program(argc, argv, kinglet::bench::measure); }
