// Manages the matcher's sets of parse states. The transitions are in matcher_rules.cpp.
#include "text/grammar/matcher.h"

#include <algorithm>

namespace kinglet::text::grammar {
namespace {

// Every state can be completed on its own, so dropping those past a limit only narrows the choice.
constexpr std::size_t kMaxStatesInLevel = kMaxAlternatives + 4;
constexpr std::size_t kMaxStates = 4096;
constexpr std::size_t kMaxItems = 16 * kMaxUniqueItems;
constexpr std::size_t kMaxParents = kMaxStatesInLevel * (kMaxJsonDepth + 2) + kMaxStates;

template <class ParseState>
bool is_same_text(const ParseState& left, const ParseState& right) {
  return left.low == right.low && left.parent == right.parent && left.rule == right.rule;
}

}  // namespace

Matcher::Matcher(Grammar grammar) : grammar_(std::move(grammar)) {
  states_.reserve(kMaxStates);
  parents_.reserve(kMaxParents);
  remap_.reserve(kMaxParents);
  if (std::ranges::any_of(grammar_.rules, &Rule::is_unique)) items_.reserve(kMaxItems);
  resumed_.reserve(kMaxStatesInLevel);
  levels_.reserve(kMaxTried + 1);
  states_.push_back({.phase = grammar_.allows_prose ? Phase::kProse : Phase::kStart});
  levels_.push_back({0, 0});
}

bool Matcher::try_byte(char byte) {
  if (tried() == kMaxTried) return false;
  const std::size_t first = levels_.back().first_state;
  const std::size_t end = states_.size();
  levels_.push_back({end, parents_.size(), items_.size()});
  resumed_.clear();
  for (std::size_t index = first; index < end; ++index) advance(states_[index], byte);
  if (states_.size() > end) return true;
  levels_.pop_back();
  return false;
}

bool Matcher::try_bytes(std::string_view bytes) {
  return std::ranges::all_of(bytes, [&](char byte) { return try_byte(byte); });
}

void Matcher::rewind_to(int bytes) {
  if (bytes >= tried()) return;
  states_.resize(levels_[bytes + 1].first_state);
  parents_.resize(levels_[bytes + 1].parents);
  items_.resize(levels_[bytes + 1].items);
  levels_.resize(bytes + 1);
}

bool Matcher::accept(std::string_view bytes) {
  rewind_to(0);
  for (const char byte : bytes) {
    if (!try_byte(byte)) return false;
    states_.erase(states_.begin(), states_.end() - std::ssize(current()));
    levels_.resize(1);
    ++accepted_;
    compact_parents();
    std::erase_if(items_, [&](const Item& item) {
      const auto is_its_array = [&](const ParseState& state) {
        return state.rule == item.array && state.first_key == item.start;
      };
      return std::ranges::none_of(states_, is_its_array) && std::ranges::none_of(parents_, is_its_array);
    });
  }
  return true;
}

void Matcher::compact_parents() {
  constexpr int kUnused = -1;
  remap_.assign(parents_.size(), kUnused);
  for (const ParseState& state : states_) {
    for (int at = state.parent; at >= 0 && remap_[at] == kUnused; at = parents_[at].parent) remap_[at] = at;
  }
  const auto relink = [&](ParseState& state) { state.parent = state.parent < 0 ? -1 : remap_[state.parent]; };
  int kept = 0;
  for (std::size_t at = 0; at < parents_.size(); ++at) {
    if (remap_[at] == kUnused) continue;
    remap_[at] = kept;
    relink(parents_[kept++] = parents_[at]);
  }
  parents_.resize(kept);
  std::ranges::for_each(states_, relink);
}

void Matcher::add(const ParseState& state) {
  if (states_.size() < kMaxStates && current().size() < kMaxStatesInLevel) states_.push_back(state);
}

// Also adds the callers that may resume here. They come first, so that no state outlasts the one that
// completes it.
void Matcher::add_text(const ParseState& state) {
  const auto is_same = [&](const ParseState& other) { return is_same_text(state, other); };
  if (parses() == kMaxStatesInLevel || std::ranges::any_of(current(), is_same)) return;
  if (state.rule != kNoRule && state.character.is_complete()) {
    const Automaton::State& at = grammar_.automata[state.rule].states[state.low];
    if (at.accepts) add_text(parents_[state.parent]);
    if (at.is_final()) return;
  }
  add(state);
}

// Equal callers share one parent, so that equal parses are recognized. A call that ends its rule returns
// straight to that rule's caller, so right recursion needs no depth.
void Matcher::call_text(RuleId callee, const ParseState& after, char byte) {
  const Rule& rule = grammar_.rules[callee];
  if (!rule.first_bytes[static_cast<unsigned char>(byte)] || parents_.size() == kMaxParents) return;
  ParseState start = {.rule = callee, .parent = after.parent, .phase = Phase::kInside, .count = after.count};
  const auto known = static_cast<int>(parents_.size());
  if (after.rule == kNoRule || !grammar_.automata[after.rule].states[after.low].is_final()) {
    ++start.count;
    for (++start.parent; start.parent < known && !is_same_text(parents_[start.parent], after);)
      ++start.parent;
    if (start.parent == known) parents_.push_back(after);
  }
  const std::size_t before = states_.size();
  advance_text(start, rule, byte);
  if (states_.size() == before) parents_.resize(known);
}

// Alternatives that end on the same byte resume their parent only once.
void Matcher::end_value(const ParseState& state) {
  if (resumed_.size() == kMaxStatesInLevel || std::ranges::count(resumed_, state.parent) > 0) return;
  resumed_.push_back(state.parent);
  add(parents_[state.parent]);
}

const Matcher::ParseState* Matcher::unique_array_of(const ParseState& state) const {
  const ParseState& parent = parents_[state.parent];
  return parent.rule != kNoRule && grammar_.rules[parent.rule].is_unique ? &parent : nullptr;
}

// An item that ends at this byte is the same one, in another parse.
bool Matcher::is_new_item(const ParseState& array, std::uint64_t value) const {
  return std::ranges::none_of(items_, [&](const Item& item) {
    return item.value == value && item.array == array.rule && item.start == array.first_key &&
           item.end < position();
  });
}

void Matcher::end_item(const ParseState& state, std::uint64_t value) {
  if (const ParseState* const array = unique_array_of(state)) {
    if (!is_new_item(*array, value) || items_.size() == kMaxItems) return;
    items_.push_back({array->rule, array->first_key, position(), value});
  }
  end_value(state);
}

bool Matcher::fits_depth(const ParseState& state, RuleId rule) const {
  return rule != kNoRule && state.depth + grammar_.rules[rule].min_depth < kUnsatisfiable;
}

void Matcher::start_value(RuleId rule, const ParseState& after, char byte) {
  if (!fits_depth(after, rule) || parents_.size() == kMaxParents) return;
  const std::size_t before = states_.size();
  parents_.push_back(after);
  start_under(rule, static_cast<int>(parents_.size()) - 1, after.depth, byte);
  if (states_.size() == before) parents_.pop_back();
}

void Matcher::start_under(RuleId rule, int parent, std::uint8_t depth, char byte) {
  const Rule& value_rule = grammar_.rules[rule];
  for (const RuleId part : value_rule.kind == Rule::Kind::kChoice ? std::span(value_rule.parts)
                                                                  : std::span<const RuleId>(&rule, 1)) {
    const ParseState start = {.rule = part, .parent = parent, .depth = depth};
    if (fits_depth(start, part)) advance(start, byte);
  }
}

bool Matcher::may_end() const {
  if (grammar_.is_text() && is_in_padding()) return grammar_.automata[0].states[0].accepts;
  return std::ranges::any_of(current(), [](const ParseState& state) {
    return state.phase == Phase::kDone || state.phase == Phase::kProse || state.phase == Phase::kBetweenCalls;
  });
}

bool Matcher::must_end() const { return current().size() == 1 && current()[0].phase == Phase::kDone; }

bool Matcher::is_in_number() const {
  return std::ranges::any_of(current(), [&](const ParseState& state) {
    return state.phase == Phase::kInside && grammar_.rules[state.rule].kind == Rule::Kind::kNumber;
  });
}

int Matcher::max_plain_run() const {
  int longest = 0;
  for (const ParseState& state : current()) {
    if (state.phase == Phase::kProse) return INT_MAX;
    if (state.rule == kNoRule || !state.character.is_complete()) continue;
    const Rule& rule = grammar_.rules[state.rule];
    if (rule.kind == Rule::Kind::kText && grammar_.automata[rule.automaton].states[state.low].is_free)
      return INT_MAX;
    // A sequence may have read a string's opening quote.
    const bool is_sequence = rule.kind == Rule::Kind::kSequence;
    const Rule& text = is_sequence ? grammar_.rules[rule.parts[state.count]] : rule;
    if (text.kind != Rule::Kind::kString || text.text == Rule::Text::kName) continue;
    // Plain tokens are allowed unchecked only where each of them can be completed.
    const bool is_item = !items_.empty() && text.max_count != INT_MAX;
    if (text.automaton >= 0 &&
        (is_item || !grammar_.automata[text.automaton].states[is_sequence ? 0 : state.low].is_free))
      continue;
    if (is_sequence || state.phase == Phase::kInside)
      longest = std::max(longest, text.max_count - (is_sequence ? 0 : state.count));
  }
  return longest;
}

}  // namespace kinglet::text::grammar
