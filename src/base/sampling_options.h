// Checks and merges reply options, by way of the option table.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/option_table.h"
#include "kinglet/types.h"

namespace kinglet {

// An option's value, whether or not its type can be unset.
template <class Number>
std::optional<double> value_of(const Number& option) {
  return option;
}

// "top_k" as "--top-k".
inline std::string flag_of(const OptionSpec& spec, const char* prefix = "--") {
  std::string flag = std::string(prefix) + spec.name;
  std::ranges::replace(flag, '_', '-');
  return flag;
}

// A visitor for the table. It refuses a value out of range.
inline constexpr auto kCheckOption = [](const OptionSpec& spec, const auto& option) {
  if (const std::optional<double> value = value_of(option); value && !spec.allows(*value)) {
    fail(ErrorCode::kInvalidArgument, "{} must be {}from {} to {}, not {:g}", spec.name,
         spec.allows_zero ? "0 or " : "", spec.min, spec.max, *value);
  }
};

// `options` with each unset field taken from `defaults`.
template <class Options, class Defaults>
Options with_defaults(Options options, const Defaults& defaults) {
  for_each_sampling_option(
      [](const OptionSpec& /*field*/, auto& value, const auto& fallback) {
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
      [](const OptionSpec& /*field*/, auto& value, const auto& given) { value = given.value_or(value); },
      sampling, options);
  return sampling;
}

}  // namespace kinglet
