// The training loop shared by `train lora`, `train vocabulary` and `train reward`.
#pragma once

#include "tools/cli/commands/commands.h"

namespace kinglet::cli {

struct TrainingOutcome {
  std::string path;  // --output, or a fallback path if the file there is better
  int exit_status = 0;
};

// Resumes from any checkpoint, trains for what is left of --minutes after `seconds_spent`, and prints a
// report. The best result so far is written even after an error or an interrupt.
TrainingOutcome train_and_write(Trainer& trainer, const Arguments& arguments, double seconds_spent);

}  // namespace kinglet::cli
