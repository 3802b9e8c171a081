#include "tools/eval/ifeval/scores.h"

#include <algorithm>
#include <cmath>

namespace kinglet::eval {
namespace {

std::vector<std::string> loose_forms(std::string_view reply) {
  const auto without_first = [](std::string_view text) {
    return text.find('\n') == std::string_view::npos ? "" : text.substr(text.find('\n') + 1);
  };
  const auto without_last = [](std::string_view text) {
    return text.rfind('\n') == std::string_view::npos ? "" : text.substr(0, text.rfind('\n'));
  };
  std::vector<std::string> forms;
  for (const std::string_view form : {reply, trimmed(without_first(reply)), trimmed(without_last(reply)),
                                      trimmed(without_last(without_first(reply)))}) {
    forms.emplace_back(form);
    std::erase(forms.emplace_back(form), '*');
  }
  return forms;
}

double mean_over(std::span<const PromptScore> marks, std::span<const std::size_t> prompts) {
  std::vector<PromptScore> drawn;
  for (const std::size_t prompt : prompts) drawn.push_back(marks[prompt]);
  return score(drawn).mean();
}

}  // namespace

PromptScore mark(const Task& task, std::string_view reply) {
  const std::vector<std::string> forms = loose_forms(reply);
  PromptScore result = {.rules = static_cast<int>(task.rules.size())};
  for (const Rule& rule : task.rules) {
    const auto passes = [&](std::string_view form) { return !trimmed(form).empty() && rule(form); };
    result.strict += passes(reply) ? 1 : 0;
    result.loose += std::ranges::any_of(forms, passes) ? 1 : 0;
  }
  return result;
}

Scores score(std::span<const PromptScore> marks) {
  Scores sums;
  double rules = 0;
  for (const PromptScore& mark : marks) {
    rules += mark.rules;
    sums.prompts_strict += mark.strict == mark.rules ? 1 : 0;
    sums.prompts_loose += mark.loose == mark.rules ? 1 : 0;
    sums.rules_strict += mark.strict;
    sums.rules_loose += mark.loose;
  }
  const auto prompts = static_cast<double>(marks.size());
  return {sums.prompts_strict / prompts, sums.rules_strict / rules, sums.prompts_loose / prompts,
          sums.rules_loose / rules};
}

Paired compare(std::span<const PromptScore> own, std::span<const PromptScore> reference) {
  const auto difference = [&](std::span<const std::size_t> prompts) {
    return mean_over(own, prompts) - mean_over(reference, prompts);
  };
  const auto ratio = [&](std::span<const std::size_t> prompts) {
    const double whole = mean_over(reference, prompts);
    return whole > 0 ? mean_over(own, prompts) / whole : NAN;
  };
  return {bootstrap(own.size(), difference), bootstrap(own.size(), ratio)};
}

}  // namespace kinglet::eval
