// Enumerates the values that can complete an item of an array with unique items. A value is known by its
// literal's index, its integer, or a hash of its characters.
#pragma once

#include "base/function_ref.h"
#include "text/grammar/grammar.h"

namespace kinglet::text::grammar {

// Each search stops at the first value for which this is true, and returns whether there was one.
using IsWanted = FunctionRef<bool(std::uint64_t value)>;

bool find_value(const Grammar& grammar, RuleId id, IsWanted is_wanted);

// The characters of a string with an automaton, so far.
struct StringPrefix {
  int state = 0;
  int length = 0;
  std::uint64_t hash = 0;

  StringPrefix then(int next, char32_t code_point) const;
};

// Among the strings that continue with a character from `first` to `last`. Without `is_wanted`, any will do.
bool find_string(const Grammar& grammar, const Rule& rule, StringPrefix prefix, char32_t first, char32_t last,
                 IsWanted is_wanted);

}  // namespace kinglet::text::grammar
