#include "text/grammar/pattern/pattern.h"

#include <map>

#include "base/small_sort.h"
#include "text/utf8.h"

namespace kinglet::text::grammar {
namespace {

class Determinizer {
 public:
  Determinizer(const Expression& expression, StepBudget& budget) : budget_(budget) {
    add({});  // kMatched
    const int search = add({.kind = Kind::kChoice});
    const int skip = add({Kind::kSet, &anything_, search});
    const int first = emit(expression, kMatched);
    nodes_[search].next = skip;
    nodes_[search].other = first;
    visited_.resize(2 * nodes_.size());
    state_of({search}, true);
  }

  Automaton run() && {
    for (std::size_t state = 0; state < subsets_.size(); ++state) add_edges(state);
    // After an anchor has failed, the search goes on in vain. Products are smaller without that state.
    for (Automaton::State& state : automaton_.states) {
      for (Automaton::Edge& edge : state.edges) {
        const Automaton::State& next = automaton_.states[edge.to];
        const int loop = next.edges.front().to;
        if (!next.accepts && next.edges.size() == 1 && (loop == edge.to || loop == Automaton::kDead))
          edge.to = Automaton::kDead;
      }
    }
    return std::move(automaton_);
  }

 private:
  using Kind = Expression::Kind;
  static constexpr int kMatched = 0;

  // Of the nondeterministic automaton.
  struct Node {
    Kind kind = Kind::kSequence;
    const CharacterSet* set = nullptr;
    int next = 0;
    int other = 0;  // of a kChoice
  };

  int add(const Node& node) {
    check_state_count(nodes_.size() / 4);
    nodes_.push_back(node);
    return static_cast<int>(nodes_.size()) - 1;
  }

  // Returns the node that matches `expression` and then goes to `next`.
  int emit(const Expression& expression, int next) {
    budget_.spend(1);
    if (expression.kind == Kind::kRepeat) return emit_repeat(expression, next);
    if (expression.kind != Kind::kSequence && expression.kind != Kind::kChoice)
      return add({expression.kind, &expression.set, next});
    const bool is_choice = expression.kind == Kind::kChoice;
    int first = is_choice ? add({Kind::kSet, &nothing_}) : next;
    for (auto part = expression.parts.rbegin(); part != expression.parts.rend(); ++part)
      first = is_choice ? add({Kind::kChoice, nullptr, emit(*part, next), first}) : emit(*part, first);
    return first;
  }

  int emit_repeat(const Expression& repeat, int next) {
    int first = next;
    if (repeat.max == INT_MAX) {
      first = add({.kind = Kind::kChoice, .other = next});
      const int body = emit(repeat.parts[0], first);
      nodes_[first].next = body;
    }
    for (int count = repeat.min; repeat.max != INT_MAX && count < repeat.max; ++count)
      first = add({Kind::kChoice, nullptr, emit(repeat.parts[0], first), next});
    for (int count = 0; count < repeat.min; ++count) first = emit(repeat.parts[0], first);
    return first;
  }

  // The state for all that these nodes reach without a character. After a match, nothing else matters.
  int state_of(std::vector<int> pending, bool is_start) {
    const auto count = static_cast<int>(nodes_.size());  // is added to a node that is past a $
    std::vector<int> subset;
    bool accepts = false;
    for (++visit_; !pending.empty(); budget_.spend(1)) {
      const int id = pending.back();
      pending.pop_back();
      if (std::exchange(visited_[id], visit_) == visit_) continue;
      const Node& node = nodes_[id % count];
      const int at_end = node.kind == Kind::kEnd ? count : id - id % count;
      accepts = accepts || id % count == kMatched;
      if (id == kMatched) {
        subset = {kMatched};
        break;
      }
      if (node.kind == Kind::kSet && at_end == 0 && !node.set->empty()) subset.push_back(id);
      if (node.kind == Kind::kChoice) pending.push_back(node.other + at_end);
      if (node.kind == Kind::kChoice || node.kind == Kind::kEnd || (node.kind == Kind::kStart && is_start))
        pending.push_back(node.next + at_end);
    }
    heap_sort(subset);
    subset.push_back(accepts ? 1 : 0);
    const auto [known, is_new] = states_.try_emplace(std::move(subset), static_cast<int>(subsets_.size()));
    if (is_new) {
      check_state_count(subsets_.size());
      subsets_.emplace_back(known->first.data(), known->first.size() - 1);
      automaton_.states.push_back({.accepts = accepts});
    }
    return known->second;
  }

  void add_edges(std::size_t state) {
    const std::span<const int> subset = subsets_[state];
    if (subset.front() == kMatched)
      return automaton_.states[state].add_edge(kLastCodePoint, static_cast<int>(state));
    std::map<std::vector<int>, int> targets;
    for (char32_t first = 0, end = 0; first <= kLastCodePoint; first = end) {
      end = kLastCodePoint + 1;
      std::vector<int> next;
      for (const int id : subset) {
        const CharacterSet& set = *nodes_[id].set;
        const auto flip = std::ranges::upper_bound(set, first);
        if (flip != set.end()) end = std::min(end, *flip);
        if ((flip - set.begin()) % 2 == 1) next.push_back(nodes_[id].next);
      }
      budget_.spend(subset.size());
      const auto [known, is_new] = targets.try_emplace(next, 0);
      if (is_new) known->second = state_of(std::move(next), false);
      automaton_.states[state].add_edge(end - 1, known->second);
    }
  }

  StepBudget& budget_;
  const CharacterSet anything_ = {0};
  const CharacterSet nothing_;
  std::vector<Node> nodes_;
  std::vector<int> visited_;
  int visit_ = 0;
  std::map<std::vector<int>, int> states_;     // by their kSet nodes, and then whether they accept
  std::vector<std::span<const int>> subsets_;  // by state
  Automaton automaton_;
};

}  // namespace

Automaton compile_expression(Expression expression, bool is_whole, StepBudget& budget) {
  Expression whole;
  whole.parts.resize(3);
  whole.parts[0].kind = Expression::Kind::kStart;
  whole.parts[1] = std::move(expression);
  whole.parts[2].kind = Expression::Kind::kEnd;
  return Determinizer(is_whole ? whole : whole.parts[1], budget).run();
}

Automaton compile_pattern(std::string_view pattern, Bound bound, StepBudget& budget, bool is_whole) {
  ParsedPattern parsed = parse_pattern(pattern, bound, budget);
  Automaton all = compile_expression(std::move(parsed.wanted.front()), is_whole, budget);
  for (const Expression& wanted : std::span(parsed.wanted).subspan(1))
    all = intersection(all, Determinizer(wanted, budget).run(), budget);
  for (const Expression& unwanted : parsed.unwanted)
    all = intersection(all, complement(Determinizer(unwanted, budget).run()), budget);
  return all;
}

Automaton compile_texts(std::span<const std::string> texts, bool is_whole, StepBudget& budget) {
  using Kind = Expression::Kind;
  Expression any = {.kind = Kind::kChoice};
  for (const std::string& text : texts) {
    std::vector<Expression>& parts = any.parts.emplace_back().parts;
    skip_while(text, 0, [&](char32_t code) {
      parts.push_back({.kind = Kind::kSet, .set = {code, code + 1}});
      return true;
    });
  }
  return compile_expression(std::move(any), is_whole, budget);
}

}  // namespace kinglet::text::grammar
