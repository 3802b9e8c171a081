#include "text/grammar/pattern/automaton.h"

#include <map>

#include "base/error.h"
#include "text/utf8.h"

namespace kinglet::text::grammar {
namespace {

// Breadth-first, backward from the accepting states.
void set_distances(Automaton& automaton) {
  std::vector<std::vector<int>> sources(automaton.states.size());
  std::vector<int> queue;
  for (int index = 0; index < std::ssize(automaton.states); ++index) {
    for (const Automaton::Edge& edge : automaton.states[index].edges) {
      if (edge.to != Automaton::kDead) sources[edge.to].push_back(index);
    }
    if (!automaton.states[index].accepts) continue;
    automaton.states[index].distance = 0;
    queue.push_back(index);
  }
  for (std::size_t at = 0; at < queue.size(); ++at) {
    for (const int source : sources[queue[at]]) {
      if (automaton.distance(source) != Automaton::kNever) continue;
      automaton.states[source].distance = automaton.distance(queue[at]) + 1;
      queue.push_back(source);
    }
  }
}

}  // namespace

void StepBudget::spend(std::size_t steps) {
  constexpr std::size_t kMaxSteps = 10'000'000;
  spent_ += steps;
  if (spent_ > kMaxSteps)
    fail(ErrorCode::kTooLarge, "it takes more than {} steps to compile", with_commas(kMaxSteps));
}

void check_state_count(std::size_t states) {
  if (states > kMaxAutomatonStates)
    fail(ErrorCode::kTooLarge, "its automaton has more than {} states", with_commas(kMaxAutomatonStates));
}

void Automaton::State::add_edge(char32_t last, int to) {
  if (!edges.empty() && edges.back().to == to) edges.pop_back();
  edges.push_back({last, to});
}

bool Automaton::matches(std::string_view utf8) const {
  int state = 0;
  skip_while(utf8, 0, [&](char32_t code_point) { return (state = edge_of(state, code_point)->to) != kDead; });
  return state != kDead && states[state].accepts;
}

Automaton strings_of_length(int min, int max, StepBudget& budget) {
  const int last = max == INT_MAX ? min : max;
  check_state_count(last);
  budget.spend(last);
  Automaton automaton;
  for (int length = 0; length <= last; ++length) {
    const int next = length < last ? length + 1 : max == INT_MAX ? length : Automaton::kDead;
    automaton.states.push_back({{{kLastCodePoint, next}}, length >= min});
  }
  return automaton;
}

Automaton intersection(const Automaton& left, const Automaton& right, StepBudget& budget) {
  std::vector<std::pair<int, int>> pairs = {{0, 0}};
  std::map<std::pair<int, int>, int> ids = {{pairs[0], 0}};
  const auto id_of = [&](std::pair<int, int> pair) {
    if (pair.first == Automaton::kDead || pair.second == Automaton::kDead) return Automaton::kDead;
    const auto [known, is_new] = ids.try_emplace(pair, static_cast<int>(pairs.size()));
    if (is_new) pairs.push_back(pair);
    return known->second;
  };
  Automaton product;
  while (product.states.size() < pairs.size()) {
    check_state_count(pairs.size());
    const Automaton::State& first = left.states[pairs[product.states.size()].first];
    const Automaton::State& second = right.states[pairs[product.states.size()].second];
    budget.spend(first.edges.size() + second.edges.size());
    Automaton::State state = {.accepts = first.accepts && second.accepts};
    for (auto a = first.edges.begin(), b = second.edges.begin(); a != first.edges.end();) {
      const char32_t last = std::min(a->last, b->last);
      state.add_edge(last, id_of({a->to, b->to}));
      if (a->last == last) ++a;
      if (b->last == last) ++b;
    }
    product.states.push_back(std::move(state));
  }
  return product;
}

Automaton complement(Automaton automaton) {
  const auto sink = static_cast<int>(automaton.states.size());
  automaton.states.push_back({{{kLastCodePoint, sink}}});
  for (Automaton::State& state : automaton.states) {
    state.accepts = !state.accepts;
    for (Automaton::Edge& edge : state.edges) edge.to = edge.to == Automaton::kDead ? sink : edge.to;
  }
  return automaton;
}

Automaton writable(const Automaton& automaton, StepBudget& budget) {
  constexpr int kDead = Automaton::kDead;
  const Automaton::State characters = {{{'\t' - 1, kDead},
                                        {'\n', 0},
                                        {'\r' - 1, kDead},
                                        {'\r', 0},
                                        {' ' - 1, kDead},
                                        {0xD7FF, 0},
                                        {kLastSurrogate, kDead},
                                        {kLastCodePoint, 0}},
                                       true};
  Automaton result = intersection(automaton, {{characters}}, budget);
  set_distances(result);
  for (int index = 0; index < std::ssize(result.states); ++index) {
    Automaton::State& state = result.states[index];
    state.is_free = state.accepts && std::ranges::all_of(state.edges, [&](const Automaton::Edge& edge) {
                      return edge.last < ' ' || edge.to == index ||
                             (edge.last == kLastSurrogate && (&edge)[-1].last == 0xD7FF);
                    });
  }
  return result;
}

}  // namespace kinglet::text::grammar
