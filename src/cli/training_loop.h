// What `train lora`, `train vocabulary` and `train reward` share, once they have a trainer.
#pragma once

#include "cli/commands/commands.h"

namespace kinglet::cli {

// Goes on from any checkpoint, trains for what is left of --minutes after `seconds_spent`, writes the best so
// far however that ends, and prints the result.
void train_and_write(Trainer& trainer, const Arguments& arguments, double seconds_spent);

}  // namespace kinglet::cli
