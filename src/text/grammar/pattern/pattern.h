// Compiles regular expressions to automata: Thompson's construction, and then the subset construction.
#pragma once

#include <span>
#include <string>

#include "text/grammar/pattern/syntax.h"

namespace kinglet::text::grammar {

// The strings that have a match anywhere, or else that are one.
Automaton compile_pattern(std::string_view pattern, Bound bound, StepBudget& budget, bool is_whole = false);
// The strings that are a match of `expression`, or else that contain one.
Automaton compile_expression(Expression expression, bool is_whole, StepBudget& budget);
// The strings that are, or else that contain, one of these texts.
Automaton compile_texts(std::span<const std::string> texts, bool is_whole, StepBudget& budget);

}  // namespace kinglet::text::grammar
