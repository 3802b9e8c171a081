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

double mean_over(std::span<const PromptScore> results, std::span<const std::size_t> prompts) {
  std::vector<PromptScore> drawn;
  for (const std::size_t prompt : prompts) drawn.push_back(results[prompt]);
  return score(drawn).mean();
}

}  // namespace

PromptScore score_reply(const IfevalCase& test_case, std::string_view reply) {
  const std::vector<std::string> forms = loose_forms(reply);
  PromptScore result = {.rules = static_cast<int>(test_case.rules.size())};
  for (const Rule& rule : test_case.rules) {
    const auto passes = [&](std::string_view form) { return !trimmed(form).empty() && rule(form); };
    result.strict += passes(reply) ? 1 : 0;
    result.loose += std::ranges::any_of(forms, passes) ? 1 : 0;
  }
  return result;
}

Scores score(std::span<const PromptScore> results) {
  Scores sums;
  double rules = 0;
  for (const PromptScore& result : results) {
    rules += result.rules;
    sums.prompts_strict += result.strict == result.rules ? 1 : 0;
    sums.prompts_loose += result.loose == result.rules ? 1 : 0;
    sums.rules_strict += result.strict;
    sums.rules_loose += result.loose;
  }
  const auto prompts = static_cast<double>(results.size());
  return {sums.prompts_strict / prompts, sums.rules_strict / rules, sums.prompts_loose / prompts,
          sums.rules_loose / rules};
}

PairedComparison compare(std::span<const PromptScore> own, std::span<const PromptScore> reference) {
  const auto difference = [&](std::span<const std::size_t> prompts) {
    return mean_over(own, prompts) - mean_over(reference, prompts);
  };
  const auto ratio = [&](std::span<const std::size_t> prompts) {
    const double reference_score = mean_over(reference, prompts);
    return reference_score > 0 ? mean_over(own, prompts) / reference_score : NAN;
  };
  return {bootstrap(own.size(), difference), bootstrap(own.size(), ratio)};
}

}  // namespace kinglet::eval
