#include "tools/cli/terminal/escape.h"

#include <fmt/core.h>

#include <algorithm>

#include "text/utf8.h"

namespace kinglet::cli {
namespace {

bool is_control(char32_t c) {
  return (c < 0x20 && c != '\n' && c != '\t') || (c >= 0x7F && c <= 0x9F) || (c >= 0x202A && c <= 0x202E) ||
         (c >= 0x2066 && c <= 0x2069);
}

}  // namespace

std::string escape_controls(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const text::Utf8Sequence next = text::first_sequence(text);
    const std::string_view bytes = text.substr(0, next.length);
    if (next.state != text::Utf8Sequence::State::kValid) {
      for (const char byte : bytes) shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    } else if (is_control(next.code_point) && !text.starts_with("\r\n")) {
      shown += fmt::format("\\u{:04x}", static_cast<unsigned>(next.code_point));
    } else {
      shown += bytes;
    }
    text.remove_prefix(bytes.size());
  }
  return shown;
}

std::string escape_to_one_line(std::string_view text) {
  std::string line = escape_controls(text);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\r' || c == '\t'; }, ' ');
  return line;
}

}  // namespace kinglet::cli
