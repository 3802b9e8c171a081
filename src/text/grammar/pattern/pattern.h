// Compiles regular expressions to automata: Thompson's construction, and then the subset construction.
#pragma once

#include <span>
#include <string>

#include "text/grammar/pattern/syntax.h"

namespace kinglet::text::grammar {

// The strings that have a match anywhere.
Automaton compile_pattern(std::string_view pattern, Bound bound, StepBudget& budget);
// The strings that are, or else that contain, one of these texts.
Automaton compile_texts(std::span<const std::string> texts, bool is_whole, StepBudget& budget);

}  // namespace kinglet::text::grammar
