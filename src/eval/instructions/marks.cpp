#include "eval/instructions/marks.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace kinglet::eval {
namespace {

constexpr int kDraws = 4000;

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

Interval interval(double value, std::vector<double> draws) {
  if (!std::ranges::all_of(draws, [](double draw) { return std::isfinite(draw); })) return {value, NAN, NAN};
  std::ranges::sort(draws);
  return {value, draws[kDraws / 40], draws[kDraws - 1 - kDraws / 40]};
}

}  // namespace

Mark mark(const Task& task, std::string_view reply) {
  const std::vector<std::string> forms = loose_forms(reply);
  Mark result = {.rules = static_cast<int>(task.rules.size())};
  for (const Rule& rule : task.rules) {
    const auto passes = [&](std::string_view form) { return !trimmed(form).empty() && rule(form); };
    result.strict += passes(reply) ? 1 : 0;
    result.loose += std::ranges::any_of(forms, passes) ? 1 : 0;
  }
  return result;
}

Scores score(std::span<const Mark> marks) {
  Scores sums;
  double rules = 0;
  for (const Mark& mark : marks) {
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

Paired compare(std::span<const Mark> own, std::span<const Mark> reference) {
  std::mt19937_64 random(own.size());
  std::vector<double> differences;
  std::vector<double> ratios;
  std::vector<Mark> own_drawn(own.size());
  std::vector<Mark> reference_drawn(own.size());
  for (int draw = 0; draw < kDraws; ++draw) {
    for (std::size_t place = 0; place < own.size(); ++place) {
      const std::size_t prompt = random() % own.size();
      own_drawn[place] = own[prompt];
      reference_drawn[place] = reference[prompt];
    }
    const double first = score(own_drawn).mean();
    const double second = score(reference_drawn).mean();
    differences.push_back(first - second);
    ratios.push_back(second > 0 ? first / second : NAN);
  }
  const double first = score(own).mean();
  const double second = score(reference).mean();
  return {interval(first - second, differences), interval(second > 0 ? first / second : NAN, ratios)};
}

}  // namespace kinglet::eval
