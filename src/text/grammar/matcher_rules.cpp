// The matcher's transitions: the parse states that one byte leads to from one state.
#include <algorithm>

#include "text/grammar/matcher.h"

namespace kinglet::text::grammar {
namespace {

constexpr int kMaxNewlines = 2;
constexpr int kIndent = 4;

// Narrows [low, high) to the literals that continue with `byte`. False if there are none.
template <class ParseState>
bool narrow(ParseState& state, const std::vector<Literal>& literals, char byte) {
  if (state.offset == 0) {
    state.low = 0;
    state.high = static_cast<int>(literals.size());
  }
  const auto next_byte = [&](const Literal& literal) {
    return state.offset < std::ssize(literal.text) ? static_cast<unsigned char>(literal.text[state.offset])
                                                   : -1;
  };
  const auto found = std::ranges::equal_range(literals.begin() + state.low, literals.begin() + state.high,
                                              int{static_cast<unsigned char>(byte)}, {}, next_byte);
  state.low = static_cast<int>(found.begin() - literals.begin());
  state.high = static_cast<int>(found.end() - literals.begin());
  ++state.offset;
  return !found.empty();
}

template <class ParseState, class Phase>
ParseState moved_to(const ParseState& state, Phase phase, int count) {
  return {.rule = state.rule,
          .parent = state.parent,
          .phase = phase,
          .depth = state.depth,
          .keys = state.keys,
          .count = count,
          .first_key = state.first_key,
          .seen_keys = state.seen_keys};
}

// How much of `marker` the text ends in, after one more byte. Its first byte occurs only once in it.
int matched_after(int matched, std::string_view marker, char byte) {
  if (byte == marker[matched]) return matched + 1;
  return byte == marker[0] ? 1 : 0;
}

// A byte that CharacterMatcher treats as this kind of text treats `byte`. '/' is valid escaped or not.
char as_json_byte(Rule::Text text, char byte) {
  if (text == Rule::Text::kName) return kToolNameBytes.find(byte) == std::string_view::npos ? '\0' : byte;
  if (byte == '\n' || byte == '\t' || byte == '\r' || (byte == '\\' && text == Rule::Text::kRaw)) return ' ';
  return byte == '"' || byte == '\'' ? '/' : byte;
}

}  // namespace

// Allows as much whitespace as a pretty-printer writes. With no limit, a model whose preferred token is
// masked generates spaces forever.
bool Matcher::consume_whitespace(const ParseState& state, char byte) {
  if (byte != ' ' && byte != '\t' && byte != '\n') return false;
  ParseState next = state;
  const bool is_allowed =
      byte == '\n' ? state.spaces == 0 && ++next.newlines <= kMaxNewlines
                   : ++next.spaces <= (state.newlines > 0 ? std::min(kIndent * (state.depth + 1), 200) : 1);
  if (is_allowed) add(next);
  return true;
}

void Matcher::advance(ParseState state, char byte) {
  if (state.rule == kNoRule) return advance_top_level(state, byte);
  const Rule& rule = grammar_.rules[state.rule];
  switch (rule.kind) {
    case Rule::Kind::kLiterals:
      return advance_literal(state, rule, byte);
    case Rule::Kind::kNumber:
      return advance_number(state, rule, byte);
    case Rule::Kind::kString:
      return rule.text == Rule::Text::kJson ? advance_string(state, rule, byte)
                                            : advance_delimited(state, rule, byte);
    case Rule::Kind::kSequence:
      return advance_sequence(state, rule, byte);
    case Rule::Kind::kText:
      return advance_text(state, rule, byte);
    case Rule::Kind::kArray:
      return advance_array(state, rule, byte);
    default:
      return advance_object(state, rule, byte);
  }
}

void Matcher::advance_top_level(ParseState state, char byte) {
  if (state.phase == Phase::kDone) return;
  if (state.phase == Phase::kProse) return advance_prose(state, byte);
  if (grammar_.is_text()) return start_text(state, byte);
  const CallFormat& format = *grammar_.format;
  const bool is_in_name = state.phase == Phase::kCall && format.is_whole_reply;
  if (state.offset == 0 && !is_in_name && consume_whitespace(state, byte)) return;
  if (state.phase == Phase::kCall)
    return start_value(grammar_.call, {.phase = format.closer.empty() ? after_closer() : Phase::kCloser},
                       byte);
  if (state.phase == Phase::kStart) start_value(grammar_.answer, {.phase = Phase::kDone}, byte);
  advance_marker(state, byte);
}

// `count` becomes 1 once it is too late for a call.
void Matcher::advance_prose(ParseState state, char byte) {
  const CallFormat& format = *grammar_.format;
  if (format.is_whole_reply && byte != format.opener[state.offset]) state.count = 1;
  const int matched = state.count == 0 ? matched_after(state.offset, format.opener, byte) : 0;
  if (matched == std::ssize(format.opener)) return advance_marker(state, byte);
  state.offset = matched;
  add(state);
}

void Matcher::advance_marker(ParseState state, char byte) {
  const bool closes = state.phase == Phase::kCloser;
  const std::string_view marker = closes ? grammar_.format->closer : grammar_.format->opener;
  if (grammar_.call == kNoRule || byte != marker[state.offset]) return;
  if (state.offset + 1 == std::ssize(marker)) return add({.phase = closes ? after_closer() : Phase::kCall});
  add({.phase = closes ? Phase::kCloser : Phase::kOpener, .offset = state.offset + 1});
}

void Matcher::advance_literal(ParseState state, const Rule& rule, char byte) {
  if (!narrow(state, rule.literals, byte)) return;
  state.phase = Phase::kInside;
  const ParseState* const array = unique_array_of(state);
  const auto goes_on = [&](const Literal& literal) {
    return std::ssize(literal.text) > state.offset &&
           (array == nullptr || is_new_item(*array, literal.index));
  };
  if (const Literal& first = rule.literals[state.low]; std::ssize(first.text) == state.offset)
    end_item(state, first.index);
  if (std::any_of(rule.literals.begin() + state.low, rule.literals.begin() + state.high, goes_on)) add(state);
}

void Matcher::advance_number(ParseState state, const Rule& rule, char byte) {
  const NumberRange& range = grammar_.ranges[rule.range];
  if (!range.advance(state.number, byte)) return;
  state.phase = Phase::kInside;
  if (const ParseState* const array = unique_array_of(state);
      array != nullptr &&
      !range.find_integer(state.number, [&](std::uint64_t value) { return is_new_item(*array, value); }))
    return;
  // First, since it may have no longer form.
  if (range.contains(state.number))
    end_item(state, state.number.is_negative ? -state.number.digits : state.number.digits);
  add(state);
}

// Whether the character that the string's count includes may be in that range.
bool Matcher::can_continue(const ParseState& state, const Rule& rule, char32_t first, char32_t last) const {
  const ParseState* const array = items_.empty() ? nullptr : unique_array_of(state);
  const auto is_new = [&](std::uint64_t value) { return is_new_item(*array, value); };
  return find_string(grammar_, rule, {state.low, state.count - 1, state.seen_keys}, first, last,
                     array == nullptr ? IsWanted() : is_new);
}

// With an automaton, only the characters that need an escape have one, so that each string has one spelling.
bool Matcher::advance_character(ParseState& state, const Rule& rule, char byte, char json_byte) const {
  constexpr std::string_view kEscapes = "tnr\\\"'";
  constexpr std::string_view kEscaped = "\t\n\r\\\"'";
  const CharacterMatcher before = state.character;
  if (!state.character.advance(json_byte)) return false;
  if (rule.automaton < 0) return true;
  if (state.character.is_escape()) {
    return std::ranges::any_of(kEscaped.substr(0, kEscaped.size() - (rule.text == Rule::Text::kJson ? 1 : 0)),
                               [&](char escaped) { return can_continue(state, rule, escaped, escaped); });
  }
  char32_t code = static_cast<unsigned char>(byte);
  const int remaining = state.character.remaining_bytes();
  if (before.is_escape()) {
    if (kEscapes.find(byte) == std::string_view::npos) return false;
    code = kEscaped[kEscapes.find(byte)];
  } else if (code >= 0x80) {
    code = before.is_complete() ? code & 0x3FU >> remaining : state.high << 6 | (code & 0x3F);
  }
  constexpr char32_t kFirstOfLength[] = {0, 0x80, 0x800, 0x10000};
  const char32_t first =
      std::max<char32_t>(code << 6 * remaining, before.is_complete() ? kFirstOfLength[remaining] : 0);
  const char32_t limit = first < kFirstSurrogate ? kFirstSurrogate - 1 : kLastCodePoint;
  if (!can_continue(state, rule, first, std::min<char32_t>(((code + 1) << 6 * remaining) - 1, limit)))
    return false;
  state.high = static_cast<int>(code);
  if (remaining > 0) return true;
  state.low = grammar_.automata[rule.automaton].edge_of(state.low, code)->to;
  state.seen_keys = StringPrefix{.hash = state.seen_keys}.then(0, code).hash;
  return true;
}

bool Matcher::may_end_string(const ParseState& state, const Rule& rule) const {
  if (!state.character.is_complete() || state.count < rule.min_count) return false;
  if (rule.automaton < 0) return true;
  const ParseState* const array = unique_array_of(state);
  return grammar_.automata[rule.automaton].distance(state.low) == 0 &&
         (array == nullptr || is_new_item(*array, state.seen_keys));
}

void Matcher::advance_string(ParseState state, const Rule& rule, char byte) {
  if (state.phase == Phase::kStart) {
    if (byte == '"') add(moved_to(state, Phase::kInside, 0));
    return;
  }
  if (state.character.is_complete()) {
    if (byte == '"' && may_end_string(state, rule)) end_item(state, state.seen_keys);
    if (state.count++ == rule.max_count) return;
  }
  if (advance_character(state, rule, byte, byte)) add(state);
}

// Bytes that begin the delimiter may be text too, so both readings are followed until the delimiter is whole.
void Matcher::advance_delimited(ParseState state, const Rule& rule, char byte) {
  const bool is_closing = state.phase == Phase::kCloser;
  if (const int at = is_closing ? state.offset : 0;
      byte == rule.until[at] && (is_closing || may_end_string(state, rule))) {
    ParseState closing = moved_to(state, Phase::kCloser, 0);
    closing.offset = at + 1;
    closing.offset == std::ssize(rule.until) ? end_item(state, state.seen_keys) : add(closing);
  }
  if (is_closing) return;
  state.phase = Phase::kInside;
  if (state.character.is_complete()) {
    state.offset = matched_after(state.offset, rule.until, byte);
    if (state.count++ == rule.max_count || state.offset == std::ssize(rule.until)) return;
  }
  if (advance_character(state, rule, byte, as_json_byte(rule.text, byte))) add(state);
}

void Matcher::start_text(ParseState state, char byte) {
  if (!padding_.substr(state.offset).starts_with(byte))
    return call_text(grammar_.answer, {.phase = Phase::kDone}, byte);
  ++state.offset;
  add(state);
}

// A distance here is the nesting that a state still needs, so can_continue() keeps it within the limit.
void Matcher::advance_text(ParseState state, const Rule& rule, char byte) {
  const Automaton& automaton = grammar_.automata[rule.automaton];
  if (state.character.is_complete()) {
    ParseState after = state;
    char32_t call = kFirstSurrogate;
    for (const Automaton::Edge* edge = automaton.edge_of(state.low, call); call <= kLastSurrogate;
         call = edge++->last + 1) {
      after.low = edge->to;
      if (automaton.distance(edge->to) > rule.max_count - state.count) continue;
      for (; call <= std::min(edge->last, kLastSurrogate); ++call)
        call_text(static_cast<RuleId>(call - kFirstSurrogate), after, byte);
    }
  }
  const bool is_ascii = static_cast<unsigned char>(byte) < 0x80;  // none of which needs an escape
  if (advance_character(state, rule, byte, is_ascii ? ' ' : byte)) add_text(state);
}

// The last part returns straight to the sequence's parent.
void Matcher::advance_sequence(ParseState state, const Rule& rule, char byte) {
  const RuleId part = rule.parts[state.count];
  if (state.count + 1 == std::ssize(rule.parts)) return start_under(part, state.parent, state.depth, byte);
  start_value(part, moved_to(state, Phase::kValue, state.count + 1), byte);
}

bool Matcher::has_more_items(const ParseState& state, const Rule& rule) const {
  if (state.count == rule.max_count || !fits_depth(state, rule.item(state.count))) return false;
  return !rule.is_unique ||
         (state.count < kMaxUniqueItems &&
          find_value(grammar_, rule.rest, [&](std::uint64_t value) { return is_new_item(state, value); }));
}

void Matcher::advance_array(ParseState state, const Rule& rule, char byte) {
  if (state.phase == Phase::kStart) {
    ++state.depth;
    state.first_key = position();
    if (byte == '[') add(moved_to(state, Phase::kFirst, 0));
    return;
  }
  const bool may_close = state.phase != Phase::kNext && state.count >= rule.min_count;
  if (byte == ']' && may_close) return end_value(state);
  if (state.phase == Phase::kComma) {
    if (may_close && consume_whitespace(state, byte)) return;
    if (byte == ',' && state.spaces + state.newlines == 0 && has_more_items(state, rule))
      add(moved_to(state, Phase::kNext, state.count));
  } else if (!consume_whitespace(state, byte) && state.count < rule.max_count) {
    start_value(rule.item(state.count), moved_to(state, Phase::kComma, state.count + 1), byte);
  }
}

bool Matcher::has_seen(const ParseState& state, int key) {
  return key - state.first_key < kMaxKeyWindow && (state.seen_keys >> (key - state.first_key) & 1) != 0;
}

// The first required key not yet seen, or the number of keys if there is none.
int Matcher::first_missing_key(const ParseState& state, const Rule& rule) {
  int key = rule.next_required[state.first_key];
  while (key < std::ssize(rule.parts) && has_seen(state, key)) key = rule.next_required[key + 1];
  return key;
}

// The keys that are still required count towards the maximum.
bool Matcher::has_room_for_optional_key(const ParseState& state, const Rule& rule) {
  if (rule.max_count == INT_MAX) return true;
  int keys = state.keys;
  for (int key = rule.next_required[state.first_key]; key < std::ssize(rule.parts);
       key = rule.next_required[key + 1])
    keys += has_seen(state, key) ? 0 : 1;
  return keys < std::min<int>(rule.max_count, UINT16_MAX);
}

// No key comes twice, and the window of keys never moves past one that is still required.
bool Matcher::is_key_allowed(const ParseState& state, const Rule& rule, int key) const {
  return key >= state.first_key && !has_seen(state, key) && fits_depth(state, rule.parts[key]) &&
         key < first_missing_key(state, rule) + rule.key_window &&
         (rule.next_required[key] == key || has_room_for_optional_key(state, rule));
}

bool Matcher::has_more_keys(const ParseState& state, const Rule& rule) const {
  for (int key = state.first_key; key < std::ssize(rule.parts); ++key) {
    if (is_key_allowed(state, rule, key)) return true;
  }
  return has_room_for_optional_key(state, rule) &&
         std::ranges::any_of(rule.free_keys, [&](const Rule::FreeKeys& free) {
           return fits_depth(state, free.key) && fits_depth(state, free.value);
         });
}

void Matcher::advance_key(ParseState state, const Rule& rule, char byte) {
  const Phase after_key = rule.has_colons ? Phase::kColon : Phase::kValue;
  if (rule.literals.empty()) {
    if (!has_room_for_optional_key(state, rule)) return;
    state.keys += state.keys < UINT16_MAX ? 1 : 0;
    for (int index = 0; index < std::ssize(rule.free_keys); ++index) {
      if (fits_depth(state, rule.free_keys[index].value))
        start_value(rule.free_keys[index].key, moved_to(state, after_key, index), byte);
    }
    return;
  }
  if (!narrow(state, rule.literals, byte)) return;
  while (!is_key_allowed(state, rule, rule.literals[state.low].index)) {
    if (++state.low == state.high) return;
  }
  const Literal& key = rule.literals[state.low];
  state.phase = Phase::kKey;
  if (std::ssize(key.text) > state.offset) return add(state);
  if (const int shift = key.index - (state.first_key + rule.key_window - 1); shift > 0) {
    state.seen_keys = shift < kMaxKeyWindow ? state.seen_keys >> shift : 0;
    state.first_key += shift;
  }
  state.seen_keys |= std::uint64_t{1} << (key.index - state.first_key);
  ++state.keys;
  add(moved_to(state, after_key, key.index));
}

void Matcher::advance_object(ParseState state, const Rule& rule, char byte) {
  const auto keys = static_cast<int>(rule.parts.size());
  switch (state.phase) {
    case Phase::kStart:
      ++state.depth;
      if (byte == rule.brackets[0]) add(moved_to(state, Phase::kFirst, 0));
      return;
    case Phase::kKey:
      return advance_key(state, rule, byte);
    case Phase::kColon:
      if (byte == ':') add(moved_to(state, Phase::kValue, state.count));
      return;
    case Phase::kValue:
      if (rule.has_commas && consume_whitespace(state, byte)) return;
      return start_value(rule.literals.empty() ? rule.free_keys[state.count].value : rule.parts[state.count],
                         moved_to(state, rule.has_commas ? Phase::kComma : Phase::kFirst, 0), byte);
    default:
      break;
  }
  const bool may_close =
      state.phase != Phase::kNext && first_missing_key(state, rule) == keys && state.keys >= rule.min_count;
  if (byte == rule.brackets[1] && may_close) return end_value(state);
  if (state.phase == Phase::kComma) {
    if (may_close && consume_whitespace(state, byte)) return;
    if (byte == ',' && state.spaces + state.newlines == 0 && has_more_keys(state, rule))
      add(moved_to(state, Phase::kNext, state.count));
  } else if (!rule.has_commas || !consume_whitespace(state, byte)) {
    advance_key(state, rule, byte);
  }
}

}  // namespace kinglet::text::grammar
