// Files to train on: plain text, or JSON with one record in each line. docs/training.md lists the records.
#pragma once

#include <string>
#include <vector>

#include "kinglet/trainer.h"

namespace kinglet::cli {

struct TrainingFiles {
  TrainingData data;
  std::vector<std::string> chat_names;  // for each chat, its file and line
};

TrainingFiles read_training_files(const std::vector<std::string>& paths);

}  // namespace kinglet::cli
