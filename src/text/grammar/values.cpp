#include "text/grammar/values.h"

namespace kinglet::text::grammar {
namespace {

// Tries the shortest completions first, so that it goes on only past values that are not wanted.
bool complete_string(const Grammar& grammar, const Rule& rule, StringPrefix prefix, IsWanted is_wanted) {
  constexpr int kMaxSearchedLength = 256;  // bounds the recursion. Longer completions are taken to differ.
  const int distance = grammar.automata[rule.automaton].distance(prefix.state);
  return distance > kMaxSearchedLength || (distance == 0 && is_wanted(prefix.hash)) ||
         find_string(grammar, rule, prefix, 0, kLastCodePoint, is_wanted);
}

}  // namespace

StringPrefix StringPrefix::then(int next, char32_t code_point) const {
  const std::uint64_t mixed = (hash + code_point + 1) * 0x9E3779B97F4A7C15;
  return {next, length + 1, mixed ^ mixed >> 32};
}

bool find_string(const Grammar& grammar, const Rule& rule, StringPrefix prefix, char32_t first, char32_t last,
                 IsWanted is_wanted) {
  const Automaton& automaton = grammar.automata[rule.automaton];
  for (const bool is_shortest : {true, false}) {
    char32_t code = first;
    for (const Automaton::Edge* edge = automaton.edge_of(prefix.state, first); code <= last;
         code = edge++->last + 1) {
      const int distance = automaton.distance(edge->to);
      if (distance >= rule.max_count - prefix.length) continue;
      if (!is_wanted) return true;
      if ((distance < automaton.distance(prefix.state)) != is_shortest) continue;
      for (; code <= std::min(edge->last, last); ++code) {
        if (complete_string(grammar, rule, prefix.then(edge->to, code), is_wanted)) return true;
      }
    }
  }
  return false;
}

bool find_value(const Grammar& grammar, RuleId id, IsWanted is_wanted) {
  const Rule& rule = grammar.rules[id];
  switch (rule.kind) {
    case Rule::Kind::kLiterals:
      return std::ranges::any_of(rule.literals,
                                 [&](const Literal& literal) { return is_wanted(literal.index); });
    case Rule::Kind::kNumber:
      return grammar.ranges[rule.range].find_integer({}, is_wanted);
    case Rule::Kind::kString:
      return grammar.automata[rule.automaton].distance(0) != Automaton::kNever &&
             complete_string(grammar, rule, {}, is_wanted);
    case Rule::Kind::kSequence:  // an opening quote, and then the string
      return find_value(grammar, rule.parts.back(), is_wanted);
    default:
      return std::ranges::any_of(rule.parts,
                                 [&](RuleId part) { return find_value(grammar, part, is_wanted); });
  }
}

}  // namespace kinglet::text::grammar
