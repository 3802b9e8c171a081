// The Jinja lexer, with trim_blocks and lstrip_blocks on, as in transformers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kinglet::text::jinja {

constexpr std::size_t kMaxSourceBytes = 500'000;
constexpr std::size_t kMaxNameBytes = 200;

struct Lexeme {
  enum class Type : std::uint8_t {
    kText,
    kSymbol,  // an operator, a bracket, or one of {{ }} {% %}
    kName,
    kString,   // with its escapes resolved
    kInteger,  // these two without underscores
    kFloat,
    kEnd,
  };

  Type type;
  int line;
  std::string text;
};

// The last lexeme is kEnd.
std::vector<Lexeme> lex(std::string_view source);

[[noreturn]] void fail_at_line(int line, std::string_view problem);

}  // namespace kinglet::text::jinja
