#include "text/utf8.h"

#include <algorithm>

#include "base/error.h"

namespace kinglet::text {
namespace {

using State = Utf8Sequence::State;

std::size_t valid_length(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size()) {
    const Utf8Sequence sequence = first_sequence(text.substr(at));
    if (sequence.state != State::kValid) break;
    at += sequence.length;
  }
  return at;
}

}  // namespace

Utf8Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {State::kValid, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {State::kInvalid, 1};

  std::size_t length = 2;
  if (lead >= 0xE0) length = lead >= 0xF0 ? 4 : 3;

  char32_t code_point = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {State::kIncomplete, i};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (!may_continue(i == 1 ? lead : 0, byte)) return {State::kInvalid, i};
    code_point = (code_point << 6U) | (byte & 0x3FU);
  }
  return {State::kValid, length, code_point};
}

Utf8Sequence last_sequence(std::string_view text) {
  text.remove_prefix(text.size() - std::min<std::size_t>(text.size(), 4));
  text.remove_prefix(character_start(text, text.size() - 1));
  const Utf8Sequence last = first_sequence(text);
  return last.state == State::kValid && last.length == text.size() ? last : Utf8Sequence{State::kInvalid, 1};
}

std::size_t character_start(std::string_view text, std::size_t at) {
  while (at > 0 && at < text.size() && (text[at] & 0xC0) == 0x80) --at;
  return std::min(at, text.size());
}

void require_utf8(std::string_view text, std::string_view what) {
  const std::size_t offset = valid_length(text);
  if (offset == text.size()) return;
  fail(ErrorCode::kInvalidArgument, "{} is not valid UTF-8 at byte {} (0x{:02X}). Convert it to UTF-8.", what,
       offset, static_cast<unsigned char>(text[offset]));
}

bool is_utf8(std::string_view text) { return valid_length(text) == text.size(); }

}  // namespace kinglet::text
