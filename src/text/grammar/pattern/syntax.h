// Parses the regular expressions of JSON schemas.
//
// The standard names ECMA-262, but Python's and Rust's validators give \d, \w and \s their Unicode meanings.
// So a pattern is read with a bound: as what every dialect matches, or as what any of them does.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/grammar/pattern/automaton.h"

namespace kinglet::text::grammar {

enum class Bound : std::uint8_t { kLower, kUpper };

constexpr Bound opposite(Bound bound) { return bound == Bound::kLower ? Bound::kUpper : Bound::kLower; }

// Sorted code points, at each of which membership flips. The set starts without code point 0.
using CharacterSet = std::vector<char32_t>;

struct Expression {
  enum class Kind : std::uint8_t { kSet, kSequence, kChoice, kRepeat, kStart, kEnd };

  Kind kind = Kind::kSequence;
  std::vector<Expression> parts{};
  CharacterSet set{};
  int min = 0;  // repeats
  int max = 0;  // INT_MAX: any number
};

// A string must have a match of each `wanted` expression somewhere, and of no `unwanted` one. All but the
// first of them come from lookaheads after a leading ^.
struct ParsedPattern {
  std::vector<Expression> wanted;
  std::vector<Expression> unwanted;
};

// Fails, naming the construct, on what no finite automaton matches or on which the dialects disagree.
ParsedPattern parse_pattern(std::string_view text, Bound bound, StepBudget& budget);

}  // namespace kinglet::text::grammar
