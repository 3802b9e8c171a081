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
// The character at the end of `text`, which must be valid and not empty.
Utf8Sequence last_sequence(std::string_view text);

// Fails with kInvalidArgument, naming `what` and the offset of the first bad byte.
void require_utf8(std::string_view text, std::string_view what);
bool is_utf8(std::string_view text);

inline bool is_one_character(std::string_view text) {
  return !text.empty() && first_sequence(text).length == text.size();
}

}  // namespace kinglet::text
