#include "text/jinja/string_ops.h"

#include <clocale>
#include <cmath>
#include <cstdlib>
#include <new>

#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "base/strings.h"
#include "text/jinja/unicode.h"
#include "text/kmp_matcher.h"

namespace kinglet::text::jinja {
namespace {

constexpr std::size_t kShortNeedle = 32;

// The standard library's search is quadratic when the needle is long.
template <class Iterator>
std::size_t kmp_search(const Iterator& begin, const Iterator& end, std::string needle) {
  KmpMatcher matcher(std::move(needle));
  for (Iterator at = begin; at != end;) {
    matcher.feed(*at++);
    if (matcher.complete()) return at - begin - matcher.matched();
  }
  return kNpos;
}

std::size_t find_first(std::string_view text, std::string_view needle) {
  if (needle.size() <= kShortNeedle) return text.find(needle);
  return kmp_search(text.begin(), text.end(), std::string(needle));
}

std::size_t find_last(std::string_view text, std::string_view needle) {
  if (needle.empty()) return text.size();
  const std::size_t after = kmp_search(text.rbegin(), text.rend(), {needle.rbegin(), needle.rend()});
  return after == kNpos ? kNpos : text.size() - after - needle.size();
}

// Takes characters off one side of `text` for as long as `drops` holds.
template <class Predicate>
Text drop_while(Heap& heap, Text text, Side side, Predicate drops) {
  const bool left = side == Side::kLeft;
  while (text.size > 0) {
    heap.charge_steps();
    const auto [code, size] =
        left ? character_at(text.bytes(), 0) : character_before(text.bytes(), text.size);
    if (!drops(code, text.bytes().substr(left ? 0 : text.size - size, size))) break;
    text = left ? text.from(size) : text.part(0, text.size - size);
  }
  return text;
}

List split_words(Heap& heap, Text text, std::int64_t limit, Side from) {
  List words;
  while ((text = strip(heap, text, Value(), from)).size > 0) {
    if (static_cast<std::int64_t>(words.size) == limit) {
      heap.push(words, text);
      break;
    }
    const Text rest =
        drop_while(heap, text, from, [](std::int32_t code, std::string_view) { return !is_space(code); });
    heap.push(words, from == Side::kLeft ? text.part(0, text.size - rest.size) : text.from(rest.size));
    text = rest;
  }
  return words;
}

List split_at(Heap& heap, Text text, Text separator, std::int64_t limit, Side from) {
  if (separator.size == 0) refuse("cannot split at an empty separator");
  List pieces;
  while (static_cast<std::int64_t>(pieces.size) != limit) {
    const std::size_t at = find(heap, text.bytes(), separator.bytes(), from);
    if (at == kNpos) break;
    const Text before = text.part(0, at);
    const Text after = text.from(at + separator.size);
    heap.push(pieces, from == Side::kLeft ? before : after);
    text = from == Side::kLeft ? after : before;
  }
  heap.push(pieces, text);
  return pieces;
}

}  // namespace

std::size_t find(Heap& heap, std::string_view text, std::string_view needle, Side from) {
  if (needle.size() > text.size()) return kNpos;
  if (needle.size() > kShortNeedle)
    heap.charge_bytes(needle.size() * sizeof(std::size_t));  // the search's table
  const std::size_t at = from == Side::kLeft ? find_first(text, needle) : find_last(text, needle);
  if (at == kNpos) {
    heap.charge_scan(text.size());
  } else {
    heap.charge_scan(from == Side::kLeft ? at + needle.size() : text.size() - at);
  }
  return at;
}

std::size_t offset_of(Heap& heap, Text text, std::int64_t index) {
  const std::string_view bytes = text.bytes();
  const bool forwards = index >= 0;
  std::size_t at = forwards ? 0 : bytes.size();
  for (; index > 0 && at < bytes.size(); --index) at += character_at(bytes, at).size;
  for (; index < 0 && at > 0; ++index) at -= character_before(bytes, at).size;
  heap.charge_scan(forwards ? at : bytes.size() - at);
  return index == 0 ? at : kNpos;
}

Text strip(Heap& heap, Text text, const Value& characters, Side side) {
  const bool spaces = characters.is(Kind::kNone);
  const std::string_view set = spaces ? "" : characters.as_text().bytes();
  const auto drops = [&](std::int32_t code, std::string_view bytes) {
    return spaces ? is_space(code) : find(heap, set, bytes) != kNpos;
  };
  if (side != Side::kRight) text = drop_while(heap, text, Side::kLeft, drops);
  if (side != Side::kLeft) text = drop_while(heap, text, Side::kRight, drops);
  return text;
}

List split(Heap& heap, Text text, const Value& separator, std::int64_t limit, Side from) {
  const List pieces = separator.is(Kind::kNone) ? split_words(heap, text, limit, from)
                                                : split_at(heap, text, separator.as_text(), limit, from);
  return from == Side::kLeft ? pieces : pieces.reversed();
}

List split_lines(Heap& heap, Text text, bool keep_ends) {
  heap.charge_scan(text.size);
  const std::string_view bytes = text.bytes();
  List lines;
  std::size_t begin = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const auto [code, size] = character_at(bytes, at);
    const std::size_t next = at + (code == '\r' && bytes.substr(at, 2) == "\r\n" ? 2 : size);
    if (is_line_break(code)) {
      heap.push(lines, text.part(begin, keep_ends ? next : at));
      begin = next;
    }
    at = next;
  }
  if (begin < bytes.size()) heap.push(lines, text.from(begin));
  return lines;
}

List split_characters(Heap& heap, Text text) {
  List characters;
  while (text.size > 0) {
    const std::size_t size = character_at(text.bytes(), 0).size;
    heap.push(characters, text.part(0, size));
    text = text.from(size);
  }
  return characters;
}

Text replace(Heap& heap, Text text, Text old, Text replacement, std::int64_t limit) {
  if (find(heap, text.bytes(), old.bytes()) == kNpos) return text;
  TextBuilder out(heap);
  for (std::int64_t done = 0; done != limit; ++done) {
    std::size_t at = find(heap, text.bytes(), old.bytes());
    // The empty string matches once between each two characters.
    if (old.size == 0 && done > 0) at = offset_of(heap, text, 1);
    if (at == kNpos) break;
    out.append(text.part(0, at));
    out.append(replacement);
    text = text.from(at + old.size);
  }
  out.append(text);
  return out.text();
}

bool has_only_case(Heap& heap, Text text, bool upper) {
  bool found = false;
  const Text rest = drop_while(heap, text, Side::kLeft, [&](std::int32_t code, std::string_view) {
    found = found || is_upper(code) || is_lower(code);
    return upper ? !is_lower(code) : !is_upper(code);
  });
  return found && rest.size == 0;
}

std::optional<std::int64_t> parse_integer(std::string_view text, int base) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  return to_integer<std::int64_t>(text, base);
}

// Apple's library has no std::from_chars for floats.
std::optional<double> parse_float(std::string_view text) {
  if (text.empty() || text.find_first_not_of("0123456789+-.eE") != kNpos) return std::nullopt;
  const std::string terminated(text);
  auto* const c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  if (c_locale == nullptr) throw std::bad_alloc();
  char* end = nullptr;
  const double number = strtod_l(terminated.c_str(), &end, c_locale);
  freelocale(c_locale);
  if (*end != '\0' || !std::isfinite(number)) return std::nullopt;
  return number;
}

}  // namespace kinglet::text::jinja
