// A deterministic finite automaton over Unicode code points: the strings that a pattern or a format allows.
#pragma once

#include <algorithm>
#include <climits>
#include <string_view>
#include <vector>

namespace kinglet::text::grammar {

constexpr char32_t kLastCodePoint = 0x10FFFF;
constexpr char32_t kFirstSurrogate = 0xD800;
constexpr char32_t kLastSurrogate = 0xDFFF;
constexpr int kMaxAutomatonStates = 10'000;

// Bounds the time that a schema takes to compile.
class StepBudget {
 public:
  void spend(std::size_t steps);

 private:
  std::size_t spent_ = 0;
};

struct Automaton {
  static constexpr int kDead = -1;
  static constexpr int kNever = INT_MAX;

  // For the code points after the previous edge's, up to and including `last`.
  struct Edge {
    char32_t last;
    int to;
  };

  struct State {
    void add_edge(char32_t last, int to);
    bool is_final() const { return edges.size() == 1 && edges[0].to == kDead; }

    std::vector<Edge> edges{};  // cover all code points
    bool accepts = false;
    int distance = kNever;  // the fewest characters to an accepting state. Set by writable().
    bool is_free = false;   // it accepts, and stays here after any character from the space on. Likewise.
    // In a Rule::Kind::kText, the distance is in nested calls, and a free state stays after any plain
    // character.
  };

  const Edge* edge_of(int state, char32_t code_point) const {
    return &*std::ranges::lower_bound(states[state].edges, code_point, {}, &Edge::last);
  }
  int distance(int state) const { return state == kDead ? kNever : states[state].distance; }
  bool matches(std::string_view utf8) const;

  std::vector<State> states;  // the first is the start
};

// Strings of that many characters. `max` may be INT_MAX.
Automaton strings_of_length(int min, int max, StepBudget& budget);
Automaton intersection(const Automaton& left, const Automaton& right, StepBudget& budget);
Automaton complement(Automaton automaton);
// Only the strings that every notation can write: their control characters are tabs and line breaks.
Automaton writable(const Automaton& automaton, StepBudget& budget);
void check_state_count(std::size_t states);

}  // namespace kinglet::text::grammar
