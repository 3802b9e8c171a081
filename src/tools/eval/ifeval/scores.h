// IFEval's four accuracies (prompt and instruction level, strict and loose), and a comparison of two models.
#pragma once

#include <span>
#include <vector>

#include "tools/eval/bootstrap.h"
#include "tools/eval/ifeval/rules.h"

namespace kinglet::eval {

struct IfevalCase {
  std::string prompt;
  std::vector<Rule> rules;  // at least one
};

// Rules followed. In loose mode, a reply may also pass without its first line, last line or asterisks.
struct PromptScore {
  int rules = 0;
  int strict = 0;
  int loose = 0;
};

PromptScore score_reply(const IfevalCase& test_case, std::string_view reply);

// The shares of prompts that had all their rules followed, and of rules that were.
struct Scores {
  double prompts_strict = 0;
  double rules_strict = 0;
  double prompts_loose = 0;
  double rules_loose = 0;

  double mean() const { return (prompts_strict + rules_strict + prompts_loose + rules_loose) / 4; }
};

Scores score(std::span<const PromptScore> results);

struct PairedComparison {
  Interval difference;
  Interval ratio;  // NaN if the reference scores 0 on some resample
};

// A paired bootstrap of the mean score, over prompts.
PairedComparison compare(std::span<const PromptScore> own, std::span<const PromptScore> reference);

}  // namespace kinglet::eval
