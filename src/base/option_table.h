// The one table of a reply's options. It drives validation, the command's flags, the C and JNI
// conversions, generation_config.json and saved chats. A row visits the member of its name in each struct, so
// that member gives the option's type, and its initializer in Sampling or ReplyOptions the default.
#pragma once

#include <limits>
#include <optional>
#include <string_view>

namespace kinglet {

struct OptionSpec {
  const char* name;
  double min = 0;
  double max = 1;
  const char* help = "";     // for a bool, of the flag that turns it off
  bool allows_zero = false;  // below `min` too

  // The lower bound is rounded as a float option's value is.
  bool allows(double value) const {
    return (value >= static_cast<float>(min) && value <= max) || (allows_zero && value == 0);
  }
};

template <class Number>
void assign_option(Number& option, double value) {
  option = static_cast<Number>(value);
}

template <class Number>
void assign_option(std::optional<Number>& option, double value) {
  option = static_cast<Number>(value);
}

constexpr double kMaxIntOption = std::numeric_limits<int>::max();

// Calls visit(spec, that member of each struct...) for the options that a model can have its own defaults
// for.
template <class Visitor, class... Structs>
void for_each_sampling_option(const Visitor& visit, Structs&... structs) {
  visit({"temperature", 0, 1e6, "0 always takes the likeliest token"}, structs.temperature...);
  visit({"top_k", 0, kMaxIntOption, "Sample from this many tokens; 0 is off"}, structs.top_k...);
  visit({"top_p", 0, 1, "Sample from this share of the probability; 1 is off"}, structs.top_p...);
  visit({"min_p", 0, 1, "Drop tokens below this share of the likeliest; 0 is off"}, structs.min_p...);
  visit({"repetition_penalty", 1e-6, 1e6, "Scales the logit of each token in the window; 1 is off"},
        structs.repetition_penalty...);
  visit({"repetition_window", 0, kMaxIntOption, "The last tokens that this penalty covers; 0 is the context"},
        structs.repetition_window...);
  visit({"presence_penalty", -2, 2, "Subtracted once from the logit of each token in the reply"},
        structs.presence_penalty...);
  visit({"frequency_penalty", -2, 2, "Subtracted from a token's logit for each use in the reply"},
        structs.frequency_penalty...);
}

// The same for all scalar options.
template <class Visitor, class... Structs>
void for_each_reply_option(const Visitor& visit, Structs&... structs) {
  for_each_sampling_option(visit, structs...);
  visit({"max_tokens", 0, kMaxIntOption, "Maximum tokens in a reply; 0 is the context, or 8192 if more"},
        structs.max_tokens...);
  visit({"pace", 0.01, 1e6, "Maximum tokens per second; 0 is no limit", true}, structs.pace...);
  visit({"loop_guard", 0, 1, "Let a reply go on even if it keeps repeating itself"}, structs.loop_guard...);
  visit({"thinking_budget", 0, kMaxIntOption, "Maximum tokens of thinking; no limit by default"},
        structs.thinking_budget...);
  visit({"logprobs", 0, 20, "Report each token's log-probability, and this many likeliest tokens"},
        structs.logprobs...);
  visit({"spelling_check", 0, 1, "Let a schema or grammar cut words into any tokens"},
        structs.spelling_check...);
}

// The same for the options that are text, which is empty if unset.
template <class Visitor, class... Structs>
void for_each_text_option(const Visitor& visit, Structs&... structs) {
  visit({"tool_name"}, structs.tool_name...);
  visit({"regex"}, structs.regex...);
  visit({"grammar"}, structs.grammar...);
}

// Saved chats and JNI pass options as names and numbers, and a text option as the name "NAME=TEXT".
inline std::optional<std::string_view> text_in(std::string_view entry, const OptionSpec& spec) {
  const std::size_t equals = entry.find('=');
  if (equals == entry.npos || entry.substr(0, equals) != spec.name) return std::nullopt;
  return entry.substr(equals + 1);
}

}  // namespace kinglet
