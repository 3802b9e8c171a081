// Files to train on: plain text, JSON records, or a table of them. docs/training.md lists the forms.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "kinglet/trainer.h"

namespace kinglet::cli {

struct TrainingFiles {
  TrainingData data;
  std::vector<std::string> text_names;  // for each text, its file and line
  std::vector<std::string> chat_names;  // the same for each chat
  std::vector<std::string> categories;  // and its "category", or nothing
  std::vector<Preference> preferences;
};

// Whether a chat must have a reply to learn, or is read for its request, or has two replies to compare.
enum class Wanted { kReplies, kRequests, kPreferences };

TrainingFiles read_training_files(const std::vector<std::string>& paths, Wanted wanted = Wanted::kReplies);

// The library knows a record only as "chat 7" or "text 7". This puts its file and line in that place.
[[noreturn]] void fail_naming_record(const TrainingFiles& files, const Failure& failure);

template <class Body>
auto naming_records(const TrainingFiles& files, const Body& body) {
  try {
    return body();
  } catch (const Failure& failure) {
    fail_naming_record(files, failure);
  }
}

}  // namespace kinglet::cli
