// UTF-8 as the Unicode standard defines it: no overlong forms, no surrogates, nothing past U+10FFFF.
#pragma once

#include <cstddef>
#include <string_view>

namespace kinglet::text {

struct Utf8Sequence {
  enum class State { kValid, kInvalid, kIncomplete };

  State state = State::kValid;
  std::size_t length = 0;  // if not valid: the bytes that one U+FFFD replaces
  char32_t code_point = 0;
};

// The sequence at the start of `bytes`, which must not be empty.
Utf8Sequence first_sequence(std::string_view bytes);
// The character at the end of `text`, which must not be empty. If there is none, its last byte, as invalid.
Utf8Sequence last_sequence(std::string_view text);

// Whether `byte` can continue a sequence. `lead` is the lead byte just before it, or else 0. The second
// byte's range is what rules out overlong forms, surrogates and values that are too large.
inline bool may_continue(unsigned lead, unsigned byte) {
  if (byte < 0x80 || byte > 0xBF) return false;
  if (lead == 0xE0 || lead == 0xED) return (byte >= 0xA0) == (lead == 0xE0);
  return (lead != 0xF0 && lead != 0xF4) || (byte >= 0x90) == (lead == 0xF0);
}

// The offset of the character that byte `at` belongs to, or the end of `text`.
std::size_t character_start(std::string_view text, std::size_t at);

// The first offset from `at` on whose code point does not satisfy `skips`.
template <class Predicate>
std::size_t skip_while(std::string_view text, std::size_t at, const Predicate& skips) {
  while (at < text.size()) {
    const Utf8Sequence character = first_sequence(text.substr(at));
    if (!skips(character.code_point)) break;
    at += character.length;
  }
  return at;
}

template <class Predicate>
std::string_view trim_end(std::string_view text, const Predicate& drops) {
  while (!text.empty() && drops(last_sequence(text).code_point))
    text.remove_suffix(last_sequence(text).length);
  return text;
}

// Fails with kInvalidArgument, naming `what` and the offset of the first bad byte.
void require_utf8(std::string_view text, std::string_view what);
bool is_utf8(std::string_view text);

inline bool is_one_character(std::string_view text) {
  return !text.empty() && first_sequence(text).length == text.size();
}

}  // namespace kinglet::text
