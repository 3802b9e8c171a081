// The matcher's transitions: the parse states that one byte leads to from one state.
#include <algorithm>

#include "text/grammar/matcher.h"

namespace kinglet::text::grammar {
namespace {

constexpr int kMaxNewlines = 2;
constexpr int kIndent = 4;

// Narrows [low, high) to the literals that continue with `byte`. False if there are none.
template <class Place>
bool narrow(Place& place, const std::vector<Word>& words, char byte) {
  if (place.offset == 0) {
    place.low = 0;
    place.high = static_cast<int>(words.size());
  }
  const auto next_byte = [&](const Word& word) {
    return place.offset < std::ssize(word.text) ? static_cast<unsigned char>(word.text[place.offset]) : -1;
  };
  const auto found = std::ranges::equal_range(words.begin() + place.low, words.begin() + place.high,
                                              int{static_cast<unsigned char>(byte)}, {}, next_byte);
  place.low = static_cast<int>(found.begin() - words.begin());
  place.high = static_cast<int>(found.end() - words.begin());
  ++place.offset;
  return !found.empty();
}

template <class Place, class Phase>
Place moved_to(const Place& place, Phase phase, int count) {
  return {.rule = place.rule,
          .parent = place.parent,
          .phase = phase,
          .depth = place.depth,
          .count = count,
          .first_key = place.first_key,
          .seen_keys = place.seen_keys};
}

}  // namespace

// Allows as much whitespace as a pretty-printer writes. With no limit, a model whose preferred token is
// masked generates spaces forever.
bool Matcher::take_space(const Place& place, char byte) {
  if (byte != ' ' && byte != '\t' && byte != '\n') return false;
  Place next = place;
  const bool is_allowed =
      byte == '\n' ? place.spaces == 0 && ++next.newlines <= kMaxNewlines
                   : ++next.spaces <= (place.newlines > 0 ? std::min(kIndent * (place.depth + 1), 200) : 1);
  if (is_allowed) add(next);
  return true;
}

void Matcher::advance(Place place, char byte) {
  if (place.rule == kNoRule) return in_reply(place, byte);
  const Rule& rule = grammar_.rules[place.rule];
  switch (rule.kind) {
    case Rule::Kind::kWords:
      return in_words(place, rule, byte);
    case Rule::Kind::kNumber:
      return in_number(place, rule, byte);
    case Rule::Kind::kString:
      return in_string(place, rule, byte);
    case Rule::Kind::kArray:
      return in_array(place, rule, byte);
    default:
      return in_object(place, rule, byte);
  }
}

void Matcher::in_reply(Place place, char byte) {
  if (place.phase == Phase::kDone) return;
  if (place.phase == Phase::kProse) {
    if (byte == kCallOpener[place.offset] && place.offset + 1 == std::ssize(kCallOpener))
      return in_marker(place, byte);
    if (byte != kCallOpener[place.offset]) place.offset = 0;  // its first byte occurs only once in it
    if (byte == kCallOpener[place.offset]) ++place.offset;
    return add(place);
  }
  if (place.offset == 0 && take_space(place, byte)) return;
  if (place.phase == Phase::kCall) return start_value(grammar_.call, {.phase = Phase::kCloser}, byte);
  if (place.phase == Phase::kStart) start_value(grammar_.answer, {.phase = Phase::kDone}, byte);
  in_marker(place, byte);
}

void Matcher::in_marker(Place place, char byte) {
  const bool closes = place.phase == Phase::kCloser;
  const std::string_view marker = closes ? kCallCloser : kCallOpener;
  if (grammar_.call == kNoRule || byte != marker[place.offset]) return;
  if (place.offset + 1 == std::ssize(marker))
    return add({.phase = closes ? Phase::kBetweenCalls : Phase::kCall});
  add({.phase = closes ? Phase::kCloser : Phase::kOpener, .offset = place.offset + 1});
}

void Matcher::in_words(Place place, const Rule& rule, char byte) {
  if (!narrow(place, rule.words, byte)) return;
  place.phase = Phase::kInside;
  if (std::ssize(rule.words[place.low].text) == place.offset) end_value(place);
  if (std::ssize(rule.words[place.high - 1].text) > place.offset) add(place);
}

void Matcher::in_number(Place place, const Rule& rule, char byte) {
  const NumberRange& range = grammar_.ranges[rule.range];
  if (!range.advance(place.numeral, byte)) return;
  place.phase = Phase::kInside;
  if (range.holds(place.numeral)) end_value(place);  // first, since it may have no longer form
  add(place);
}

void Matcher::in_string(Place place, const Rule& rule, char byte) {
  if (place.phase == Phase::kStart) {
    if (byte == '"') add(moved_to(place, Phase::kInside, 0));
    return;
  }
  if (place.character.is_whole()) {
    if (byte == '"' && place.count >= rule.least) end_value(place);
    if (place.count++ == rule.most) return;
  }
  if (place.character.advance(byte)) add(place);
}

void Matcher::in_array(Place place, const Rule& rule, char byte) {
  if (place.phase == Phase::kStart) {
    ++place.depth;
    if (byte == '[') add(moved_to(place, Phase::kFirst, 0));
    return;
  }
  const bool may_close = place.phase != Phase::kNext && place.count >= rule.least;
  const bool has_more = place.count < rule.most && fits(place, rule.item(place.count));
  if (byte == ']' && may_close) return end_value(place);
  if (place.phase == Phase::kComma) {
    if (may_close && take_space(place, byte)) return;
    if (byte == ',' && has_more && place.spaces + place.newlines == 0)
      add(moved_to(place, Phase::kNext, place.count));
  } else if (!take_space(place, byte) && has_more) {
    start_value(rule.item(place.count), moved_to(place, Phase::kComma, place.count + 1), byte);
  }
}

bool Matcher::has_seen(const Place& place, int key) {
  return key - place.first_key < kMaxKeyWindow && (place.seen_keys >> (key - place.first_key) & 1) != 0;
}

// The first required key not yet seen, or the number of keys if there is none.
int Matcher::first_missing_key(const Place& place, const Rule& rule) {
  int key = rule.next_required[place.first_key];
  while (key < std::ssize(rule.parts) && has_seen(place, key)) key = rule.next_required[key + 1];
  return key;
}

// No key comes twice, and the window of keys never moves past one that is still required.
bool Matcher::may_come(const Place& place, const Rule& rule, int key) const {
  return key >= place.first_key && !has_seen(place, key) && fits(place, rule.parts[key]) &&
         key < first_missing_key(place, rule) + rule.key_window;
}

bool Matcher::has_more_keys(const Place& place, const Rule& rule) const {
  for (int key = place.first_key; key < std::ssize(rule.parts); ++key) {
    if (may_come(place, rule, key)) return true;
  }
  return fits(place, rule.key) && fits(place, rule.rest);
}

void Matcher::in_key(Place place, const Rule& rule, char byte) {
  if (rule.words.empty()) {
    if (has_more_keys(place, rule)) start_value(rule.key, moved_to(place, Phase::kColon, 0), byte);
    return;
  }
  if (!narrow(place, rule.words, byte)) return;
  while (!may_come(place, rule, rule.words[place.low].index)) {
    if (++place.low == place.high) return;
  }
  const Word& key = rule.words[place.low];
  place.phase = Phase::kKey;
  if (std::ssize(key.text) > place.offset) return add(place);
  if (const int shift = key.index - (place.first_key + rule.key_window - 1); shift > 0) {
    place.seen_keys = shift < kMaxKeyWindow ? place.seen_keys >> shift : 0;
    place.first_key += shift;
  }
  place.seen_keys |= std::uint64_t{1} << (key.index - place.first_key);
  add(moved_to(place, Phase::kColon, key.index));
}

void Matcher::in_object(Place place, const Rule& rule, char byte) {
  const auto keys = static_cast<int>(rule.parts.size());
  switch (place.phase) {
    case Phase::kStart:
      ++place.depth;
      if (byte == '{') add(moved_to(place, Phase::kFirst, 0));
      return;
    case Phase::kKey:
      return in_key(place, rule, byte);
    case Phase::kColon:
      if (byte == ':') add(moved_to(place, Phase::kValue, place.count));
      return;
    case Phase::kValue:
      if (take_space(place, byte)) return;
      return start_value(rule.item(place.count), moved_to(place, Phase::kComma, 0), byte);
    default:
      break;
  }
  const bool may_close = place.phase != Phase::kNext && first_missing_key(place, rule) == keys;
  if (byte == '}' && may_close) return end_value(place);
  if (place.phase == Phase::kComma) {
    if (may_close && take_space(place, byte)) return;
    if (byte == ',' && place.spaces + place.newlines == 0 && has_more_keys(place, rule))
      add(moved_to(place, Phase::kNext, place.count));
  } else if (!take_space(place, byte)) {
    in_key(place, rule, byte);
  }
}

}  // namespace kinglet::text::grammar
