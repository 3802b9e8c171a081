// A pushdown automaton for constrained decoding. It reads a reply a byte at a time, and rejects any byte
// after which the reply could not be completed. Alternatives are followed in parallel, as a set of parse
// states. It allocates only in its constructor.
#pragma once

#include <vector>

#include "text/grammar/characters.h"
#include "text/grammar/values.h"

namespace kinglet::text::grammar {

class Matcher {
 public:
  static constexpr int kMaxTried = 256;

  explicit Matcher(Grammar grammar);

  // Up to kMaxTried bytes can be tried, and undone by rewind_to(). A rejected byte changes nothing.
  bool try_byte(char byte);
  bool try_bytes(std::string_view bytes);  // up to the first that is rejected
  int tried() const { return static_cast<int>(levels_.size()) - 1; }
  void rewind_to(int bytes);
  // Commits `bytes`. If they are rejected, the matcher cannot be used again.
  bool accept(std::string_view bytes);

  // For a regular expression or GBNF, before any other byte: the text may follow a prefix of `padding`.
  void allow_padding(std::string_view padding) { padding_ = padding; }
  bool is_in_padding() const { return current()[0].rule == kNoRule && current()[0].phase == Phase::kStart; }

  std::size_t parses() const { return current().size(); }
  bool may_end() const;
  bool must_end() const;
  bool is_in_number() const;
  // How many arbitrary plain characters may come next: see is_plain().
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
    std::uint16_t keys = 0;  // of an object, so far
    int count = 0;  // of items or characters so far; in an object, the key whose value is next; in a text,
                    // its rule's depth from 1
    int first_key = 0;            // the first key that may still come, or the byte at which an array starts
    std::uint64_t seen_keys = 0;  // a bit for each, from that one on; or a string's hash
    int offset = 0;               // into a literal; the candidates are those in [low, high)
    int low = 0;                  // or the state of a string's automaton
    int high = 0;                 // or the bits of its unfinished character
    NumberPrefix number{};
  };

  // One for the committed bytes, then one for each tried byte: the sizes of the lists before it.
  struct Level {
    std::size_t first_state;
    std::size_t parents;
    std::size_t items = 0;
  };

  // An item of an open array whose items are unique.
  struct Item {
    RuleId array;
    int start;            // the array's first byte
    int end;              // the item's last
    std::uint64_t value;  // see values.h
  };

  std::span<const ParseState> current() const {
    return std::span(states_).subspan(levels_.back().first_state);
  }
  int position() const { return accepted_ + tried(); }
  void add(const ParseState& state);
  // For a value that may be an item of such an array.
  const ParseState* unique_array_of(const ParseState& state) const;
  bool is_new_item(const ParseState& array, std::uint64_t value) const;
  void end_item(const ParseState& state, std::uint64_t value);
  bool has_more_items(const ParseState& state, const Rule& rule) const;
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
  bool advance_character(ParseState& state, const Rule& rule, char byte, char json_byte) const;
  bool can_continue(const ParseState& state, const Rule& rule, char32_t first, char32_t last) const;
  bool may_end_string(const ParseState& state, const Rule& rule) const;
  void advance_string(ParseState state, const Rule& rule, char byte);
  void advance_delimited(ParseState state, const Rule& rule, char byte);
  void advance_sequence(ParseState state, const Rule& rule, char byte);
  void advance_array(ParseState state, const Rule& rule, char byte);
  void advance_object(ParseState state, const Rule& rule, char byte);
  void advance_key(ParseState state, const Rule& rule, char byte);
  void start_text(ParseState state, char byte);
  void advance_text(ParseState state, const Rule& rule, char byte);
  void call_text(RuleId callee, const ParseState& after, char byte);
  void add_text(const ParseState& state);
  Phase after_closer() const { return grammar_.ends_at_closer ? Phase::kDone : Phase::kBetweenCalls; }
  static bool has_seen(const ParseState& state, int key);
  static int first_missing_key(const ParseState& state, const Rule& rule);
  static bool has_room_for_optional_key(const ParseState& state, const Rule& rule);
  bool is_key_allowed(const ParseState& state, const Rule& rule, int key) const;
  bool has_more_keys(const ParseState& state, const Rule& rule) const;
  void compact_parents();

  Grammar grammar_;
  std::string_view padding_;
  std::vector<ParseState> states_;
  std::vector<ParseState> parents_;  // each after its own parent
  std::vector<Level> levels_;
  std::vector<Item> items_;
  int accepted_ = 0;          // bytes
  std::vector<int> resumed_;  // the parents that this byte has returned to
  std::vector<int> remap_;
};

}  // namespace kinglet::text::grammar
