// What the parsers of regular expressions and of GBNF share: character sets, repeats and escapes.
#pragma once

#include <optional>
#include <utility>

#include "text/grammar/pattern/syntax.h"

namespace kinglet::text::grammar {

CharacterSet set_of(std::u32string_view bounds);  // pairs of a first and a last code point
CharacterSet negation(CharacterSet set);
CharacterSet union_of(const CharacterSet& left, const CharacterSet& right);

Expression character(CharacterSet set);
void repeat(Expression& expression, std::pair<int, int> counts);  // in place

class Scanner {
 protected:
  explicit Scanner(std::string_view text) : rest_(text) {}

  [[noreturn]] static void refuse(std::string_view construct);
  static void check_depth(int depth);  // of the group that is about to open

  bool take(std::string_view text);
  char32_t take_character();
  std::string_view take_through(char closer);  // returns what is before it
  // The least and most repeats of *, +, ? or {m,n}, which may have spaces inside if `blanks`.
  std::optional<std::pair<int, int>> quantifier(bool blanks = false);
  char32_t hexadecimal(std::size_t length);

  std::string_view rest_;
};

}  // namespace kinglet::text::grammar
