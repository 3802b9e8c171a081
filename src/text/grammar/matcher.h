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
  void keep_tried(int bytes);
  // Commits `bytes`. If they are rejected, the matcher cannot be used again.
  bool accept(std::string_view bytes);

  bool may_end() const;
  bool must_end() const;
  bool is_in_number() const;
  // How many arbitrary plain characters may come next. Plain means all but control characters, ", \ and >.
  int room() const;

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
    kCloser,
    kDone,
  };

  // One possible parse of the bytes so far.
  struct Place {
    RuleId rule = kNoRule;
    int parent = -1;  // into parents_: the state to resume once this value has ended
    Phase phase = Phase::kStart;
    std::uint8_t depth = 0;  // of the arrays and objects that are open
    std::uint8_t newlines = 0;
    std::uint8_t spaces = 0;
    Character character{};
    int count = 0;                // of items or characters so far; in an object, the key whose value is next
    int first_key = 0;            // the first key that may still come
    std::uint64_t seen_keys = 0;  // a bit for each, from that one on
    int offset = 0;               // into a literal; the candidates are those in [low, high)
    int low = 0;
    int high = 0;
    Numeral numeral{};
  };

  // One for the committed bytes, then one for each tried byte: the sizes of states_ and parents_ before it.
  struct Level {
    std::size_t first_place;
    std::size_t parents;
  };

  std::span<const Place> current() const { return std::span(places_).subspan(levels_.back().first_place); }
  void add(const Place& place);
  void end_value(const Place& place);
  void start_value(RuleId rule, const Place& after, char byte);
  bool fits(const Place& place, RuleId rule) const;
  bool take_space(const Place& place, char byte);

  void advance(Place place, char byte);
  void in_reply(Place place, char byte);
  void in_marker(Place place, char byte);
  void in_words(Place place, const Rule& rule, char byte);
  void in_number(Place place, const Rule& rule, char byte);
  void in_string(Place place, const Rule& rule, char byte);
  void in_array(Place place, const Rule& rule, char byte);
  void in_object(Place place, const Rule& rule, char byte);
  void in_key(Place place, const Rule& rule, char byte);
  static bool has_seen(const Place& place, int key);
  static int first_missing_key(const Place& place, const Rule& rule);
  bool may_come(const Place& place, const Rule& rule, int key) const;
  bool has_more_keys(const Place& place, const Rule& rule) const;
  void forget_unused_parents();

  Grammar grammar_;
  std::vector<Place> places_;
  std::vector<Place> parents_;  // each after its own parent
  std::vector<Level> levels_;
  std::vector<int> resumed_;  // the parents that this byte has returned to
  std::vector<int> moves_;
};

}  // namespace kinglet::text::grammar
