// What `train lora`, `train vocabulary` and `train reward` share, once they have a trainer.
#pragma once

#include "tools/cli/commands/commands.h"

namespace kinglet::cli {

struct Trained {
  std::string path;  // the output, unless that holds a better file
  int exit_status = 0;
};

// Goes on from any checkpoint, trains for what is left of --minutes after `seconds_spent`, writes the best so
// far however that ends, and prints the result.
Trained train_and_write(Trainer& trainer, const Arguments& arguments, double seconds_spent);

}  // namespace kinglet::cli
