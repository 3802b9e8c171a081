// Loads training data from plain text, JSON, JSON Lines, CSV or TSV. docs/reference/training-data.md lists
// the formats.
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
  std::vector<std::string> categories;  // each chat's "category", or empty
  std::vector<Preference> preferences;
};

// How records are read: as chats with a reply to train on, as requests to answer, or as preference pairs.
enum class RecordKind { kReplies, kRequests, kPreferences };

TrainingFiles read_training_files(const std::vector<std::string>& paths,
                                  RecordKind kind = RecordKind::kReplies);

// Rethrows a library error about "chat 7" or "text 7" with that record's file and line in its place.
[[noreturn]] void fail_with_record_location(const TrainingFiles& files, const Failure& failure);

template <class Body>
auto with_record_locations(const TrainingFiles& files, const Body& body) {
  try {
    return body();
  } catch (const Failure& failure) {
    fail_with_record_location(files, failure);
  }
}

}  // namespace kinglet::cli
