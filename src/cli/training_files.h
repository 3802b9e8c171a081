// Files to train on: plain text, or JSON with one record in each line. docs/training.md lists the records.
#pragma once

#include <string>
#include <vector>

#include "kinglet/trainer.h"

namespace kinglet::cli {

struct TrainingFiles {
  TrainingData data;
  std::vector<std::string> chat_names;  // for each chat, its file and line
  std::vector<std::string> categories;  // and its "category", or nothing
  std::vector<Preference> preferences;
};

// Whether a chat must have a reply to learn, or is read for its request, or has two replies to compare.
enum class Wanted { kReplies, kRequests, kPreferences };

TrainingFiles read_training_files(const std::vector<std::string>& paths, Wanted wanted = Wanted::kReplies);

}  // namespace kinglet::cli
