#include "tools/cli/training_loop.h"

#include <cmath>

#include "base/error.h"
#include "base/stopwatch.h"
#include "format/hub_file.h"
#include "runtime/access.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {
namespace {

constexpr int kNotImprovedStatus = 3;

// An unused path beside `output`, for a result that must not replace the file there.
std::string fallback_path(const std::string& output) {
  std::string path = output + ".new";
  for (int number = 2; format::entry_exists(path); ++number) path = fmt::format("{}.new{}", output, number);
  return path;
}

std::string not_replaced_message(const std::string& output, const std::string& path) {
  return fmt::format("{} is unchanged, and this run's result is in {}", output, path);
}

std::string describe(const TrainingStatus& status) {
  std::string text = fmt::format("step {}", status.steps);
  if (status.steps > 0)
    text += fmt::format(", loss {:.3f}, held-out {:.3f}", status.loss, status.held_out_before);
  if (status.held_out_best > 0) text += fmt::format(" -> {:.3f}", status.held_out_best);
  return text;
}

void train_with_progress(train::TrainingRun& run, const TrainingJob& job) {
  ProgressBar bar("Training");
  double best = run.status().held_out_best;
  run.train(job.checkpoint, job.seconds, [&](double done) {
    const TrainingStatus status = run.status();
    if (std::exchange(best, status.held_out_best) != status.held_out_best && status.steps > 0 && !job.json) {
      bar.erase();
      print_stderr(describe(status) + "\n");
    }
    bar.show(done, describe(status));
    return !interrupted();
  });
}

}  // namespace

TrainingOutcome train_and_write(train::TrainingRun& run, const TrainingJob& job) {
  if (std::filesystem::exists(job.checkpoint)) run.restore(job.checkpoint);

  const CatchInterrupts interrupt_guard;
  const std::uint64_t earlier_tokens = run.status().tokens;
  const Stopwatch elapsed;
  double seconds = 0;
  // Errors are held back until the best result so far has been written.
  const Result<void> outcome = guarded([&] {
    const Result<void> trained = guarded([&] { train_with_progress(run, job); });
    seconds = elapsed.seconds();
    unwrap(trained);
    if (!job.checkpoint.empty() && job.saves_when_finished) run.save(job.checkpoint);
  });
  if (!outcome && outcome.error().code() == ErrorCode::kCancelled && !job.checkpoint.empty())
    print_note(fmt::format("the same command resumes from {}", job.checkpoint.string()));
  const TrainingStatus status = run.status();
  if (status.steps == 0) unwrap(outcome);
  clear_interrupt();  // a second interrupt cancels the final evaluation and write
  const auto [evaluation, written, best] = [&] {
    ProgressBar bar("Measuring");
    return run.write(job.output, fallback_path(job.output), !outcome, bar.callback());
  }();
  const std::string path = written.string();
  Report report;
  report.add("path", path)
      .add("bytes", std::filesystem::file_size(path))
      .add("steps", status.steps)
      .add("passes", status.passes)
      .add("tokens_per_s", static_cast<double>(status.tokens - earlier_tokens) / std::max(seconds, 1e-9))
      .add("held_out_before", evaluation.held_out_before)
      .add("held_out_after", evaluation.held_out_after)
      .add("improved", evaluation.improved);
  if (job.add_fields) job.add_fields(report, best);
  report.print(job.json);
  if (!outcome) {
    print_note(path == job.output ? path + " holds the best result so far"
                                  : not_replaced_message(job.output, path));
    unwrap(outcome);
  }
  if (evaluation.improved && path == job.output) return {path, 0};
  const std::string location =
      path == job.output ? "The result is in " + path : not_replaced_message(job.output, path);
  print_error(evaluation.improved
                  ? fmt::format("an earlier run on this data did better. {}.", location)
                  : fmt::format("the held-out loss did not improve. {}. {}.", location, job.advice));
  return {path, kNotImprovedStatus};
}

TrainingOutcome train_and_write(Trainer& trainer, const Arguments& arguments, double seconds_spent) {
  return train_and_write(runtime::Access::run(trainer),
                         {arguments.output, arguments.checkpoint_file.value_or(""),
                          std::max(arguments.max_seconds() - seconds_spent, 1e-9), arguments.json});
}

}  // namespace kinglet::cli
