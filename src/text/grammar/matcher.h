// A pushdown automaton for constrained decoding. It reads a reply a byte at a time, and rejects any byte
// after which the reply could not be completed. Alternatives are followed in parallel, as a set of parse
// states. It allocates only in its constructor.
#pragma once

#include <vector>

#include "text/grammar/characters.h"
#include "text/grammar/grammar.h"

namespace kinglet::text::grammar {

class Matcher {
 public:
  static constexpr int kMaxTried = 256;

  explicit Matcher(Grammar grammar);

  // Up to kMaxTried bytes can be tried, and undone by rewind_to(). A rejected byte changes nothing.
  bool try_byte(char byte);
  int tried() const { return static_cast<int>(levels_.size()) - 1; }
  void rewind_to(int bytes);
  // Commits `bytes`. If they are rejected, the matcher cannot be used again.
  bool accept(std::string_view bytes);

  bool may_end() const;
  bool must_end() const;
  bool is_in_number() const;
  // How many arbitrary plain characters may come next. Plain means all but control characters, quotes, \, ]
  // and >.
  int max_plain_run() const;

 private:
  enum class Phase : std::uint8_t {
    kStart,
    kInside,  // of a literal, a number or a string
    kFirst,   // after [ or {
    kNext,    // after a comma
    kKey,
    kColon,
    kValue,
    kComma,
    // Outside all values.
    kProse,
    kBetweenCalls,
    kOpener,
    kCall,
    kCloser,  // also in the delimiter that ends a string
    kDone,
  };

  // One possible parse of the bytes so far.
  struct ParseState {
    RuleId rule = kNoRule;
    int parent = -1;  // into parents_: the state to resume once this value has ended
    Phase phase = Phase::kStart;
    std::uint8_t depth = 0;  // of the arrays and objects that are open
    std::uint8_t newlines = 0;
    std::uint8_t spaces = 0;
    CharacterMatcher character{};
    int count = 0;                // of items or characters so far; in an object, the key whose value is next
    int first_key = 0;            // the first key that may still come
    std::uint64_t seen_keys = 0;  // a bit for each, from that one on
    int offset = 0;               // into a literal; the candidates are those in [low, high)
    int low = 0;
    int high = 0;
    NumberPrefix number{};
  };

  // One for the committed bytes, then one for each tried byte: the sizes of states_ and parents_ before it.
  struct Level {
    std::size_t first_state;
    std::size_t parents;
  };

  std::span<const ParseState> current() const {
    return std::span(states_).subspan(levels_.back().first_state);
  }
  void add(const ParseState& state);
  void end_value(const ParseState& state);
  void start_value(RuleId rule, const ParseState& after, char byte);
  void start_under(RuleId rule, int parent, std::uint8_t depth, char byte);
  bool fits_depth(const ParseState& state, RuleId rule) const;
  bool consume_whitespace(const ParseState& state, char byte);

  void advance(ParseState state, char byte);
  void advance_top_level(ParseState state, char byte);
  void advance_prose(ParseState state, char byte);
  void advance_marker(ParseState state, char byte);
  void advance_literal(ParseState state, const Rule& rule, char byte);
  void advance_number(ParseState state, const Rule& rule, char byte);
  void advance_string(ParseState state, const Rule& rule, char byte);
  void advance_delimited(ParseState state, const Rule& rule, char byte);
  void advance_sequence(ParseState state, const Rule& rule, char byte);
  void advance_array(ParseState state, const Rule& rule, char byte);
  void advance_object(ParseState state, const Rule& rule, char byte);
  void advance_key(ParseState state, const Rule& rule, char byte);
  Phase after_closer() const { return grammar_.ends_at_closer ? Phase::kDone : Phase::kBetweenCalls; }
  static bool has_seen(const ParseState& state, int key);
  static int first_missing_key(const ParseState& state, const Rule& rule);
  bool is_key_allowed(const ParseState& state, const Rule& rule, int key) const;
  bool has_more_keys(const ParseState& state, const Rule& rule) const;
  void compact_parents();

  Grammar grammar_;
  std::vector<ParseState> states_;
  std::vector<ParseState> parents_;  // each after its own parent
  std::vector<Level> levels_;
  std::vector<int> resumed_;  // the parents that this byte has returned to
  std::vector<int> remap_;
};

}  // namespace kinglet::text::grammar
