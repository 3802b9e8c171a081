#include "tools/cli/training_loop.h"

#include <cmath>

#include "base/error.h"
#include "base/stopwatch.h"
#include "runtime/access.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/cli/trained_output.h"
#include "train/training_run.h"

namespace kinglet::cli {
namespace {

constexpr double kSecondsBetweenCheckpoints = 30;

std::string describe(const TrainingStatus& status) {
  std::string text = fmt::format("step {}", status.steps);
  if (status.steps > 0)
    text += fmt::format(", loss {:.3f}, held-out {:.3f}", status.loss, status.held_out_before);
  if (status.held_out_best > 0) text += fmt::format(" -> {:.3f}", status.held_out_best);
  return text;
}

// Trains until the trainer finishes, `limit` seconds pass, or an interrupt comes. Returns tokens per second.
double train(Trainer& trainer, const Arguments& arguments, double limit) {
  const Stopwatch elapsed;
  Stopwatch since_save;
  const TrainingStatus initial = trainer.status();
  ProgressBar bar("Training");
  for (TrainingStatus status = initial; !status.finished && !interrupted();) {
    const Result<TrainingStatus> next = trainer.step([&](double done) {
      const int steps = arguments.training.steps;
      const double step_fraction = steps > 0 ? (status.steps + done) / steps : 0;
      // Without --steps or --minutes, the bar shows progress through the current epoch.
      const bool has_end = steps > 0 || arguments.minutes > 0;
      bar.show(has_end ? std::max(step_fraction, elapsed.seconds() / limit) : std::fmod(status.passes, 1),
               describe(status));
      return !interrupted();
    });
    if (!next && interrupted()) break;
    if (unwrap(next).held_out_best != status.held_out_best && !arguments.json) {
      bar.erase();
      print_stderr(describe(*next) + "\n");
    }
    status = *next;
    if (elapsed.seconds() >= limit) break;
    if (arguments.checkpoint_file && since_save.seconds() >= kSecondsBetweenCheckpoints) {
      unwrap(trainer.save(*arguments.checkpoint_file));
      since_save = {};
    }
  }
  return static_cast<double>(trainer.status().tokens - initial.tokens) / std::max(elapsed.seconds(), 1e-9);
}

}  // namespace

TrainingOutcome train_and_write(Trainer& trainer, const Arguments& arguments, double seconds_spent) {
  if (arguments.checkpoint_file && std::filesystem::exists(*arguments.checkpoint_file))
    unwrap(trainer.restore(*arguments.checkpoint_file));

  runtime::Access::run(trainer).keep_working_memory();
  const CatchInterrupts interrupt_guard;
  double speed = 0;
  // Errors are held back until the best result so far has been written.
  const Result<void> outcome = guarded([&] {
    speed = train(trainer, arguments, std::max(arguments.max_seconds() - seconds_spent, 1e-9));
    if (arguments.checkpoint_file) unwrap(trainer.save(*arguments.checkpoint_file));
    if (interrupted()) fail(ErrorCode::kCancelled, "training was interrupted");
  });
  const TrainingStatus status = trainer.status();
  if (status.steps == 0) unwrap(outcome);
  clear_interrupt();  // a second interrupt cancels the final evaluation and write
  const auto [evaluation, written] = [&] {
    ProgressBar bar("Measuring");
    return runtime::Access::run(trainer).write(arguments.output, fallback_path(arguments.output), !outcome,
                                               bar.callback());
  }();
  const std::string path = written.string();
  Report()
      .add("path", path)
      .add("bytes", std::filesystem::file_size(path))
      .add("steps", status.steps)
      .add("passes", status.passes)
      .add("tokens_per_s", speed)
      .add("held_out_before", evaluation.held_out_before)
      .add("held_out_after", evaluation.held_out_after)
      .add("improved", evaluation.improved)
      .print(arguments.json);
  if (!outcome) {
    print_note(path == arguments.output ? path + " holds the best result so far"
                                        : not_replaced_message(arguments.output, path));
    unwrap(outcome);
  }
  return {path, training_exit_status(arguments.output, path, evaluation.improved,
                                     "Try more data, or a lower --learning-rate")};
}

}  // namespace kinglet::cli
