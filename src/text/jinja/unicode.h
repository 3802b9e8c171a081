// Code points and their classes, as Python's str sees them.
#pragma once

#include "text/jinja/heap.h"

namespace kinglet::text::jinja {

// A byte that is not part of valid UTF-8 is a character of its own, with the code U+FFFD.
struct Character {
  std::int32_t code;
  std::size_t size;
};

Character character_at(std::string_view text, std::size_t at);
Character character_before(std::string_view text, std::size_t end);
std::size_t count_characters(Heap& heap, Text text);
std::string encode_utf8(std::int32_t code);

bool is_space(std::int32_t code);
bool is_line_break(std::int32_t code);
bool is_letter(std::int32_t code);
bool is_digit(std::int32_t code);
bool is_lower(std::int32_t code);
bool is_upper(std::int32_t code);
bool is_printable(std::int32_t code);

enum class Case : std::uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,  // str.title: a word is a run of cased letters
  kWords,  // the `title` filter: words are separated by spaces, hyphens and opening brackets
};

Text change_case(Heap& heap, Text text, Case to);

}  // namespace kinglet::text::jinja
