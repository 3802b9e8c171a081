// Runs a training job for the `train` commands and `distill`: progress, interrupts, the output file and the
// report.
#pragma once

#include "tools/cli/commands/commands.h"
#include "tools/cli/report.h"
#include "train/training_run.h"

namespace kinglet::cli {

struct TrainingJob {
  std::string output;
  std::filesystem::path checkpoint{};  // may be empty
  double seconds = INFINITY;
  bool json = false;
  bool saves_when_finished = true;
  const char* advice = "Try more data, or a lower --learning-rate";  // if the held-out loss does not improve
  FunctionRef<void(Report&, const train::TrainingRun::Best&)> add_fields{};
};

struct TrainingOutcome {
  std::string path;  // the output, or a fallback path if the file there is better
  int exit_status = 0;
};

// Resumes from any checkpoint, trains, and prints a report. The best result so far is written even after an
// error or an interrupt.
TrainingOutcome train_and_write(train::TrainingRun& run, const TrainingJob& job);
// The same, for what is left of --minutes after `seconds_spent`.
TrainingOutcome train_and_write(Trainer& trainer, const Arguments& arguments, double seconds_spent);

}  // namespace kinglet::cli
