// Parses GBNF, the grammar notation of llama.cpp. docs/reference/grammars.md has the syntax.
#pragma once

#include "text/grammar/pattern/syntax.h"

namespace kinglet::text::grammar {

// A body refers to rule i by the code point kFirstSurrogate + i, which no text can have.
struct Production {
  std::string_view name;
  std::size_t offset = 0;  // of its first mention
  bool is_defined = false;
  Expression body{};
};

// The first is `root`. The names are views of `text`. An error names its line.
std::vector<Production> parse_gbnf(std::string_view text, StepBudget& budget);

}  // namespace kinglet::text::grammar
