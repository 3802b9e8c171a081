// Translates a schema's rules from JSON into a tool-call format's notation, so that one matcher enforces the
// schema in all of them.
#pragma once

#include "text/grammar/grammar.h"

namespace kinglet::text::grammar {

// Appends the rules for `arguments` in grammar.format's notation, and returns their root. Like read_schema(),
// it leaves choices nested and min_depth unset. Fails on a property whose name the notation cannot write.
RuleId translate_arguments(RuleId arguments, Grammar& grammar);

RuleId add_literal(Grammar& grammar, std::string_view text);

}  // namespace kinglet::text::grammar
