// How well replies follow their prompts' rules, and how sure a comparison of two models is.
#pragma once

#include <span>
#include <vector>

#include "tools/eval/bootstrap.h"
#include "tools/eval/ifeval/rules.h"

namespace kinglet::eval {

struct Task {
  std::string prompt;
  std::vector<Rule> rules;  // at least one
};

// Loosely, a reply may also pass without its first line, its last, or its asterisks.
struct PromptScore {
  int rules = 0;
  int strict = 0;
  int loose = 0;
};

PromptScore mark(const Task& task, std::string_view reply);

// The shares of prompts that had all their rules followed, and of rules that were.
struct Scores {
  double prompts_strict = 0;
  double rules_strict = 0;
  double prompts_loose = 0;
  double rules_loose = 0;

  double mean() const { return (prompts_strict + rules_strict + prompts_loose + rules_loose) / 4; }
};

Scores score(std::span<const PromptScore> marks);

struct Paired {
  Interval difference;
  Interval kept;  // the ratio; NaN where the reference can score nothing
};

// Of the mean score, by drawing prompts with replacement, the same for both models.
Paired compare(std::span<const PromptScore> own, std::span<const PromptScore> reference);

}  // namespace kinglet::eval
