// Translates a JSON schema into grammar rules.
#pragma once

#include "text/grammar/grammar.h"

namespace kinglet::text::grammar {

enum class RootType { kAny, kObjects };

// Appends to the grammar's rules. Choices are not flattened yet, and min_depth is not computed. `name` starts
// each error message.
RuleId read_schema(std::string_view text, const std::string& name, RootType values, Grammar& grammar);

RuleId add_rule(Grammar& grammar, Rule rule);
int add_automaton(Grammar& grammar, const Automaton& automaton);
void check_alternatives(std::size_t count);

struct Property {
  std::string name;
  RuleId value;
  bool is_required;
};

Rule object_with(std::span<const Property> properties);

}  // namespace kinglet::text::grammar
