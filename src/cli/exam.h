// IFEval's files: its prompts with their rules, and a model's replies.
#pragma once

#include <map>
#include <optional>

#include "eval/instructions/marks.h"
#include "kinglet/model.h"

namespace kinglet::cli {

struct Exam {
  std::vector<eval::Task> tasks;
  std::map<std::string, int> left_out;  // how many rules of each type that is not checked
};

// Keeps at most `most` tasks, evenly spread.
Exam read_exam(const std::vector<std::string>& paths, std::size_t most);

struct Sitting {
  std::vector<eval::Mark> marks;
  std::string bits;  // of the model that replied, if known
};

// Takes the replies that `file` has already, and has the model write the others into it. Without a model, the
// file must have them all.
Sitting sit(const Exam& exam, const Model* model, const std::optional<std::string>& file, int max_tokens);

}  // namespace kinglet::cli
