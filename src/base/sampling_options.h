// The one list of sampling options. Several structs have these fields, and all that checks, merges, stores or
// prints them goes through it.
#pragma once

#include <limits>
#include <optional>

#include "base/error.h"
#include "kinglet/types.h"

namespace kinglet {

struct SamplingField {
  const char* name;
  float min;
  float max;
};

// Calls visit(field, that member of each struct...) for every option.
template <class Visitor, class... Structs>
void for_each_sampling_option(const Visitor& visit, Structs&... structs) {
  constexpr float kMaxScale = 1e6F;
  constexpr auto kMaxCount = static_cast<float>(std::numeric_limits<int>::max());
  visit(SamplingField{"temperature", 0, kMaxScale}, structs.temperature...);
  visit(SamplingField{"top_k", 0, kMaxCount}, structs.top_k...);
  visit(SamplingField{"top_p", 0, 1}, structs.top_p...);
  visit(SamplingField{"min_p", 0, 1}, structs.min_p...);
  visit(SamplingField{"repetition_penalty", 1 / kMaxScale, kMaxScale}, structs.repetition_penalty...);
  visit(SamplingField{"repetition_window", 0, kMaxCount}, structs.repetition_window...);
  visit(SamplingField{"presence_penalty", -2, 2}, structs.presence_penalty...);
  visit(SamplingField{"frequency_penalty", -2, 2}, structs.frequency_penalty...);
}

inline void check_range(const SamplingField& field, float value) {
  if (value >= field.min && value <= field.max) return;
  fail(ErrorCode::kInvalidArgument, "{} must be from {} to {}, not {}", field.name, field.min, field.max,
       value);
}

inline void check_range(const SamplingField& field, int value) {
  if (value < 0) fail(ErrorCode::kInvalidArgument, "{} must be 0 or more, not {}", field.name, value);
}

template <class Options>
void check_sampling(const Options& options) {
  for_each_sampling_option(
      [](const SamplingField& field, const auto& value) {
        if (value) check_range(field, *value);
      },
      options);
}

// `options` with each unset field taken from `defaults`.
template <class Options, class Defaults>
Options with_defaults(Options options, const Defaults& defaults) {
  for_each_sampling_option(
      [](const SamplingField& /*field*/, auto& value, const auto& fallback) {
        if (!value) value = fallback;
      },
      options, defaults);
  return options;
}

// Unset fields get Kinglet's own values.
template <class Options>
Sampling to_sampling(const Options& options) {
  Sampling sampling;
  for_each_sampling_option(
      [](const SamplingField& /*field*/, auto& value, const auto& given) { value = given.value_or(value); },
      sampling, options);
  return sampling;
}

}  // namespace kinglet
