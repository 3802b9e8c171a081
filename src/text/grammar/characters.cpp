#include "text/grammar/characters.h"

#include <charconv>
#include <string_view>
#include <utility>

#include "text/utf8.h"

namespace kinglet::text::grammar {

bool CharacterMatcher::begin(std::uint8_t byte) {
  if (byte == '\\') state_ = State::kEscape;
  if (byte < 0x80) return byte >= ' ' && byte != '"';
  state_ = State::kUtf8;
  remaining_ = static_cast<std::uint8_t>(1 + (byte >= 0xE0 ? 1 : 0) + (byte >= 0xF0 ? 1 : 0));
  code_ = byte;
  return byte >= 0xC2 && byte <= 0xF4;
}

bool CharacterMatcher::add_hex(char byte) {
  unsigned digit = 0;
  if (std::from_chars(&byte, &byte + 1, digit, 16).ec != std::errc()) return false;
  code_ = static_cast<std::uint16_t>(16 * code_ + digit);
  const bool is_low_surrogate = state_ == State::kPairHex;
  --remaining_;
  if (remaining_ == 3) return !is_low_surrogate || code_ == 0xD;
  if (remaining_ == 2) return is_low_surrogate == (code_ >= 0xDC && code_ <= 0xDF);
  if (remaining_ == 0) state_ = code_ >= 0xD800 && code_ < 0xDC00 ? State::kPairBackslash : State::kComplete;
  return true;
}

bool CharacterMatcher::advance(char byte) {
  switch (state_) {
    case State::kComplete:
      return begin(static_cast<std::uint8_t>(byte));
    case State::kUtf8:
      if (--remaining_ == 0) state_ = State::kComplete;
      return may_continue(std::exchange(code_, 0), static_cast<std::uint8_t>(byte));
    case State::kEscape:
    case State::kPairEscape:
      if (byte != 'u') {
        return std::exchange(state_, State::kComplete) == State::kEscape &&
               std::string_view(R"("\/bfnrt)").find(byte) != std::string_view::npos;
      }
      state_ = state_ == State::kEscape ? State::kHex : State::kPairHex;
      remaining_ = 4;
      code_ = 0;
      return true;
    case State::kPairBackslash:
      state_ = State::kPairEscape;
      return byte == '\\';
    default:
      return add_hex(byte);
  }
}

}  // namespace kinglet::text::grammar
