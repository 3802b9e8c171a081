// IFEval's files: its prompts with their rules, and a model's replies.
#pragma once

#include <map>
#include <optional>

#include "kinglet/model.h"
#include "tools/eval/ifeval/scores.h"

namespace kinglet::cli {

struct IfevalDataset {
  std::vector<eval::Task> tasks;
  std::map<std::string, int> left_out;  // how many rules of each type that is not checked
};

// Keeps at most `most` tasks, evenly spread.
IfevalDataset read_ifeval(const std::vector<std::string>& paths, std::size_t most);

struct IfevalResult {
  std::vector<eval::PromptScore> marks;
  std::string bits;  // of the model that replied, if known
};

// Takes the replies that `file` has already, and has the model write the others into it. Without a model, the
// file must have them all.
IfevalResult sit(const IfevalDataset& exam, const Model* model, const std::optional<std::string>& file,
                 int max_tokens);

}  // namespace kinglet::cli
