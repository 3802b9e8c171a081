// The methods of Python's str, dict and list, and of jinja2's `loop`.
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/string_ops.h"
#include "text/jinja/unicode.h"

namespace kinglet::text::jinja {
namespace {

template <Side kSide>
Value stripped(Call& call) {
  return strip(call.heap, call.self.text, call[0], kSide);
}

template <Side kSide>
Value split_from(Call& call) {
  return {Kind::kList, split(call.heap, call.self.text, call[0], call.integer_or(1, -1), kSide)};
}

template <Case kCase>
Value recased(Call& call) {
  return change_case(call.heap, call.self.text, kCase);
}

// The part of the string between the optional arguments `start` and `end`.
Text search_range(Call& call) { return get_slice(call.heap, call.self, call[1], call[2], Value()).text; }

bool has_affix(Heap& heap, Text text, Text affix, Side side) {
  heap.charge_scan(affix.size);
  return side == Side::kLeft ? text.bytes().starts_with(affix.bytes())
                             : text.bytes().ends_with(affix.bytes());
}

template <Side kSide>
Value has_any_affix(Call& call) {
  const Text text = search_range(call);
  if (!call[0].is(Kind::kTuple)) return Value(has_affix(call.heap, text, call[0].as_text(), kSide));
  for (const Value affix : call[0].list) {
    if (has_affix(call.heap, text, affix.as_text(), kSide)) return Value(true);
  }
  return Value(false);
}

template <Side kSide>
Value without_affix(Call& call) {
  const Text text = call.self.text;
  const Text affix = call[0].as_text();
  if (!has_affix(call.heap, text, affix, kSide)) return text;
  return kSide == Side::kLeft ? text.from(affix.size) : text.part(0, text.size - affix.size);
}

template <Side kSide, bool kRequired>
Value position_of(Call& call) {
  const Text text = search_range(call);
  const std::size_t at = find(call.heap, text.bytes(), call[0].as_text().bytes(), kSide);
  if (at == kNpos && kRequired) refuse("the string does not hold '{}'", excerpt(call[0].text.bytes()));
  if (at == kNpos) return Value(std::int64_t{-1});
  return Value(count_characters(call.heap, call.self.text.part(0, text.start - call.self.text.start + at)));
}

Value count_substrings(Call& call) {
  if (call[0].as_text().size == 0) return Value(count_characters(call.heap, search_range(call)) + 1);
  return Value(split(call.heap, search_range(call), call[0], -1, Side::kLeft).size - 1);
}

template <Side kSide>
Value partition(Call& call) {
  const Text text = call.self.text;
  if (call[0].as_text().size == 0) refuse("cannot split at an empty separator");
  std::size_t begin = find(call.heap, text.bytes(), call[0].text.bytes(), kSide);
  const std::size_t size = begin == kNpos ? 0 : call[0].text.size;
  if (begin == kNpos) begin = kSide == Side::kLeft ? text.size : 0;
  return call.heap.sequence(Kind::kTuple,
                            {text.part(0, begin), text.part(begin, begin + size), text.from(begin + size)});
}

Value join(Call& call) {
  const List pieces = iterate(call.heap, call[0]);
  TextBuilder out(call.heap);
  for (std::size_t i = 0; i < pieces.size; ++i) {
    if (i > 0) out.append(call.self.text);
    out.append(pieces[i].as_text());
  }
  return out.text();
}

Value replaced(Call& call) {
  return replace(call.heap, call.self.text, call[0].as_text(), call[1].as_text(), call.integer_or(2, -1));
}

bool is_letter_or_digit(std::int32_t code) { return is_letter(code) || is_digit(code); }

template <bool (*kPredicate)(std::int32_t)>
Value all_characters(Call& call) {
  const std::string_view bytes = call.self.text.bytes();
  call.heap.charge_scan(bytes.size());
  for (std::size_t at = 0; at < bytes.size();) {
    const auto [code, size] = character_at(bytes, at);
    if (!kPredicate(code)) return Value(false);
    at += size;
  }
  return Value(!bytes.empty());
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", "", recased<Case::kCapitalized>},
    {"count", "sub start? end?", count_substrings},
    {"endswith", "suffix start? end?", has_any_affix<Side::kRight>},
    {"find", "sub start? end?", position_of<Side::kLeft, false>},
    {"format", "*",
     [](Call& c) { return Value(format_braces(c.heap, c.self.text, c.arguments, c.keywords)); }},
    {"index", "sub start? end?", position_of<Side::kLeft, true>},
    {"isalnum", "", all_characters<is_letter_or_digit>},
    {"isalpha", "", all_characters<is_letter>},
    {"isdigit", "", all_characters<is_digit>},
    {"islower", "", [](Call& c) { return Value(has_only_case(c.heap, c.self.text, false)); }},
    {"isspace", "", all_characters<is_space>},
    {"isupper", "", [](Call& c) { return Value(has_only_case(c.heap, c.self.text, true)); }},
    {"join", "iterable", join},
    {"lower", "", recased<Case::kLower>},
    {"lstrip", "chars?", stripped<Side::kLeft>},
    {"partition", "sep", partition<Side::kLeft>},
    {"removeprefix", "prefix", without_affix<Side::kLeft>},
    {"removesuffix", "suffix", without_affix<Side::kRight>},
    {"replace", "old new count?", replaced},
    {"rfind", "sub start? end?", position_of<Side::kRight, false>},
    {"rindex", "sub start? end?", position_of<Side::kRight, true>},
    {"rpartition", "sep", partition<Side::kRight>},
    {"rsplit", "sep? maxsplit?", split_from<Side::kRight>},
    {"rstrip", "chars?", stripped<Side::kRight>},
    {"split", "sep? maxsplit?", split_from<Side::kLeft>},
    {"splitlines", "keepends?",
     [](Call& c) { return Value(Kind::kList, split_lines(c.heap, c.self.text, c[0].truthy())); }},
    {"startswith", "prefix start? end?", has_any_affix<Side::kLeft>},
    {"strip", "chars?", stripped<Side::kBoth>},
    {"title", "", recased<Case::kTitle>},
    {"upper", "", recased<Case::kUpper>},
};

Value itself(Call& call) { return call.self; }

constexpr Builtin kDictMethods[] = {
    {"copy", "", itself},
    {"get", "key default?", [](Call& c) { return look_up(c.heap, c.self, c[0]).value_or(c[1]); }},
    {"items", "", [](Call& c) { return Value(Kind::kList, pairs_of(c.heap, c.self)); }},
    {"keys", "", [](Call& c) { return Value(Kind::kList, c.self.keys()); }},
    {"values", "", [](Call& c) { return Value(Kind::kList, c.self.values()); }},
    {"clear", "", nullptr},
    {"pop", "", nullptr},
    {"popitem", "", nullptr},
    {"setdefault", "", nullptr},
    {"update", "", nullptr},
};

Value count_items(Call& call) {
  std::size_t count = 0;
  for (const Value item : call.self.list) count += equal(call.heap, item, call[0]) ? 1 : 0;
  return Value(count);
}

Value index_of_item(Call& call) {
  for (std::size_t i = 0; i < call.self.list.size; ++i) {
    if (equal(call.heap, call.self.list[i], call[0])) return Value(i);
  }
  refuse("'index' did not find its argument in the list");
}

constexpr Builtin kListMethods[] = {
    {"copy", "", itself},
    {"count", "value", count_items},
    {"index", "value", index_of_item},
};

Value cycle(Call& call) {
  if (call.arguments.empty()) refuse("'cycle' needs an argument");
  return call[call.self.position % call.arguments.size()];
}

constexpr Builtin kLoopMethods[] = {{"cycle", "*", cycle}};

}  // namespace

const Builtin* find_method(Kind kind, std::string_view name) {
  if (kind == Kind::kString) return find_in(kStringMethods, name);
  if (kind == Kind::kDict) return find_in(kDictMethods, name);
  if (kind == Kind::kList || kind == Kind::kTuple) return find_in(kListMethods, name);
  return kind == Kind::kLoop ? find_in(kLoopMethods, name) : nullptr;
}

}  // namespace kinglet::text::jinja
