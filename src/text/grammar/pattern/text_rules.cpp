// Compiles a regular expression or a GBNF grammar to rules of Kind::kText: one automaton for each, in which
// a surrogate code point is a call of another rule. Determinizing merges a rule's alternatives, so the
// matcher follows several parses only where different rules overlap.
#include <array>

#include "base/error.h"
#include "base/function_ref.h"
#include "text/grammar/grammar.h"
#include "text/grammar/pattern/gbnf.h"
#include "text/grammar/pattern/pattern.h"
#include "text/grammar/pattern/scanner.h"
#include "text/utf8.h"

namespace kinglet::text::grammar {
namespace {

constexpr std::size_t kMaxGbnfStates = 100'000;

bool is_call(char32_t code) { return code >= kFirstSurrogate && code <= kLastSurrogate; }

bool stays_after_plain(const Automaton::State& state, int index) {
  char32_t code = 0;
  for (const auto [last, to] : state.edges) {
    for (; to != index && code <= last; ++code) {
      if (!is_call(code) && is_plain(code)) return false;
    }
    code = last + 1;
  }
  return true;
}

// A called rule always takes a character, so a call of one that matches the empty text becomes optional.
class EmptyRules {
 public:
  EmptyRules(std::span<Production> rules, StepBudget& budget) : budget_(budget), is_nullable_(rules.size()) {
    for (bool changed = true; std::exchange(changed, false);) {
      for (std::size_t id = rules.size(); id-- > 0;) {
        if (!is_nullable_[id] && is_nullable(rules[id].body)) is_nullable_[id] = changed = true;
      }
    }
  }

  void make_calls_optional(Expression& expression) {
    for (Expression& part : expression.parts) make_calls_optional(part);
    if (expression.kind == Expression::Kind::kSet && is_nullable(expression)) repeat(expression, {0, 1});
  }

 private:
  bool is_nullable(const Expression& expression) {
    using Kind = Expression::Kind;
    budget_.spend(1);
    if (const CharacterSet& set = expression.set; expression.kind == Kind::kSet)
      return !set.empty() && is_call(set[0]) && is_nullable_[set[0] - kFirstSurrogate];
    if (expression.kind == Kind::kRepeat && expression.min == 0) return true;
    const bool is_choice = expression.kind == Kind::kChoice;
    for (const Expression& part : expression.parts) {
      if (is_nullable(part) == is_choice) return is_choice;
    }
    return !is_choice;
  }

  StepBudget& budget_;
  std::vector<bool> is_nullable_;
};

class TextLinker {
 public:
  TextLinker(Grammar& grammar, std::span<const Production> names)
      : grammar_(grammar), names_(names), rules_(grammar.automata.size()) {}

  void link() {
    for (int id = 0; id < std::ssize(rules_); ++id) {
      grammar_.rules.push_back({.kind = Rule::Kind::kText, .max_count = kMaxCallDepth + 1, .automaton = id});
      visit_start(id, 0);
    }
    while (lower_depths()) {
    }
    if (grammar_.automata[0].distance(0) == Automaton::kNever) {
      fail(ErrorCode::kInvalidArgument, "it allows no text at all{}",
           names_.empty() ? "" : ". Look for a rule that always holds itself.");
    }
    for (int id = 0; id < std::ssize(rules_); ++id) finish(id);
    grammar_.answer = 0;
  }

 private:
  using Counts = std::array<std::uint16_t, 256>;  // of parses, by the byte that begins them

  struct Facts {
    Counts starts{};
    int height = 0;                 // of the calls before its first character, plus 1. -1 during its visit.
    int depth = Automaton::kNever;  // the fewest nested calls that a text of it needs, unless that is empty
  };

  // Calls visit(first, last, to) for each live edge's characters, and for each call with first == last.
  static void for_each_edge(const Automaton::State& state, FunctionRef<void(char32_t, char32_t, int)> visit) {
    char32_t first = 0;
    for (const auto [last, to] : state.edges) {
      for (char32_t end = 0; first <= last && to != Automaton::kDead; first = end + 1) {
        end = is_call(first)            ? first
              : first < kFirstSurrogate ? std::min<char32_t>(last, kFirstSurrogate - 1)
                                        : last;
        visit(first, end, to);
      }
      first = last + 1;
    }
  }

  static int lead_byte(char32_t code) {
    if (code < 0x80) return static_cast<int>(code);
    return static_cast<int>(code < 0x800     ? 0xC0 | code >> 6
                            : code < 0x10000 ? 0xE0 | code >> 12
                                             : 0xF0 | code >> 18);
  }

  void count_parses(int id, const Automaton::State& state, Counts& counts) const {
    counts = {};
    for_each_edge(state, [&](char32_t first, char32_t last, int /*to*/) {
      for (int byte = lead_byte(first); !is_call(first) && byte <= lead_byte(last); ++byte) counts[byte] = 1;
    });
    for_each_edge(state, [&](char32_t first, char32_t /*last*/, int /*to*/) {
      if (!is_call(first)) return;
      grammar_.budget.spend(counts.size() / 8);
      for (std::size_t byte = 0; byte < counts.size(); ++byte) {
        counts[byte] += rules_[first - kFirstSurrogate].starts[byte];
        if (counts[byte] <= kMaxAlternatives) continue;
        fail(ErrorCode::kTooLarge, "the rule {:.60} is too ambiguous: one character has more than {} parses",
             names_[id].name, kMaxAlternatives);
      }
    });
  }

  void visit_start(int id, int level) {
    Facts& facts = rules_[id];
    if (facts.height < 0) {
      fail(ErrorCode::kUnsupported, "the rule {:.60} is left-recursive. Write a ::= a b | c as a ::= c b*.",
           names_[id].name);
    }
    if (level + facts.height > kMaxCallDepth)
      fail(ErrorCode::kTooLarge, "its rules nest more than {} deep", kMaxCallDepth);
    if (facts.height > 0) return;
    facts.height = -1;
    int height = 0;
    const Automaton::State& start = grammar_.automata[id].states[0];
    for_each_edge(start, [&](char32_t first, char32_t /*last*/, int /*to*/) {
      if (!is_call(first)) return;
      visit_start(static_cast<int>(first - kFirstSurrogate), level + 1);
      height = std::max(height, rules_[first - kFirstSurrogate].height);
    });
    facts.height = height + 1;
    count_parses(id, start, facts.starts);
  }

  // One iteration towards each state's distance, which here is the fewest nested calls to an accepting one.
  bool lower_depths() {
    bool changed = false;
    const auto lower = [&](int& depth, int value) {
      if (value >= depth) return;
      depth = value;
      changed = true;
    };
    for (std::size_t id = rules_.size(); id-- > 0;) {
      Automaton& automaton = grammar_.automata[id];
      for (std::size_t index = automaton.states.size(); index-- > 0;) {
        Automaton::State& state = automaton.states[index];
        if (state.accepts) lower(state.distance, 0);
        for_each_edge(state, [&](char32_t first, char32_t /*last*/, int to) {
          grammar_.budget.spend(1);
          const int inner = is_call(first) ? rules_[first - kFirstSurrogate].depth : -1;
          if (inner >= kMaxCallDepth) return;
          const int depth = std::max(inner + 1, automaton.distance(to));
          lower(state.distance, depth);
          if (index == 0) lower(rules_[id].depth, depth);
        });
      }
    }
    return changed;
  }

  // Drops the edges that lead to no text, so that a state with nothing to follow is known as final.
  void finish(int id) {
    Automaton& automaton = grammar_.automata[id];
    Counts counts;
    for (Automaton::State& state : automaton.states) {
      if (!names_.empty()) count_parses(id, state, counts);
      for (const auto [last, to] : std::exchange(state.edges, {}))
        state.add_edge(last, automaton.distance(to) == Automaton::kNever ? Automaton::kDead : to);
      state.is_free = stays_after_plain(state, static_cast<int>(&state - automaton.states.data()));
    }
    for (std::size_t byte = 0; byte < counts.size(); ++byte)
      grammar_.rules[id].first_bytes[byte] = rules_[id].starts[byte] > 0;
  }

  Grammar& grammar_;
  std::span<const Production> names_;  // empty for a regular expression
  std::vector<Facts> rules_;
};

}  // namespace

Grammar compile_regex(std::string_view pattern) {
  require_utf8(pattern, "the regex");
  Grammar grammar;
  with_error_prefix("the regex", [&] {
    const Automaton::State characters = {
        {{kFirstSurrogate - 1, 0}, {kLastSurrogate, Automaton::kDead}, {kLastCodePoint, 0}}, true};
    grammar.automata.push_back(intersection(compile_pattern(pattern, Bound::kLower, grammar.budget, true),
                                            {{characters}}, grammar.budget));
    TextLinker(grammar, {}).link();
  });
  return grammar;
}

Grammar compile_gbnf(std::string_view text) {
  require_utf8(text, "the grammar");
  Grammar grammar;
  with_error_prefix("the grammar", [&] {
    std::vector<Production> rules = parse_gbnf(text, grammar.budget);
    EmptyRules empty_rules(rules, grammar.budget);
    std::size_t states = 0;
    for (Production& rule : rules) {
      empty_rules.make_calls_optional(rule.body);
      with_error_prefix(fmt::format("the rule {:.60}", rule.name), [&] {
        grammar.automata.push_back(compile_expression(std::move(rule.body), true, grammar.budget));
      });
      states += grammar.automata.back().states.size();
      if (states > kMaxGbnfStates)
        fail(ErrorCode::kTooLarge, "its rules have more than {} states", with_commas(kMaxGbnfStates));
    }
    TextLinker(grammar, rules).link();
  });
  return grammar;
}

}  // namespace kinglet::text::grammar
