// Kinglet's side of bench/training.py, which gives PEFT the same batches and alternates steps with it.
//
//   bench_training MODEL.kinglet TEXT ADAPTER [KERNELS]
//
// For each line on standard input it takes a step, and prints the seconds and the batch. At the end of the
// input it writes the adapter.
#include <fmt/ranges.h>

#include <chrono>
#include <cstdio>
#include <iostream>

#include "bench/harness.h"
#include "kinglet/kinglet.h"
#include "runtime/access.h"
#include "train/batch_schedule.h"

namespace kinglet::bench {
namespace {

void measure(std::span<char*> arguments) {
  if (arguments.size() < 3)
    fail(ErrorCode::kInvalidArgument, "give a packed model, a text, and the adapter to write");
  const Model model =
      unwrap(Model::open(arguments[0], {.kernels = arguments.size() > 3 ? arguments[3] : ""}));
  const TrainingData data = {.texts = {read_file(arguments[1], 64_MB)}};
  const TrainerOptions options = {.steps = 1'000'000};
  Trainer trainer = unwrap(Trainer::create(model, data, options));
  train::BatchSchedule schedule(
      train::read_corpus(*runtime::Access::engine(model), data, options.batch_tokens), options.batch_tokens,
      0, options.seed);
  train::Cursor cursor;
  for (std::string line; std::getline(std::cin, line);) {
    const auto began = std::chrono::steady_clock::now();
    unwrap(trainer.step());
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;
    const train::Batch batch = schedule.next(cursor);
    std::cout << fmt::format(R"({{"seconds": {}, "tokens": {}, "targets": {}}})", seconds.count(),
                             batch.tokens, batch.targets)
              << '\n'
              << std::flush;
  }
  unwrap(unwrap(trainer.result()).adapter.save(arguments[2]));
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run_program(argc, argv, kinglet::bench::measure); }
