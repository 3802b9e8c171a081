#include "text/grammar/characters.h"

#include <charconv>
#include <string_view>
#include <utility>

namespace kinglet::text::grammar {
namespace {

// The second byte's range rules out overlong forms, surrogates and code points past U+10FFFF.
bool continues(unsigned lead, std::uint8_t byte) {
  unsigned low = 0x80;
  unsigned high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;
  return byte >= low && byte <= high;
}

}  // namespace

bool Character::begin(std::uint8_t byte) {
  if (byte == '\\') state_ = State::kEscape;
  if (byte < 0x80) return byte >= ' ' && byte != '"';
  state_ = State::kUtf8;
  left_ = static_cast<std::uint8_t>(1 + (byte >= 0xE0 ? 1 : 0) + (byte >= 0xF0 ? 1 : 0));
  code_ = byte;
  return byte >= 0xC2 && byte <= 0xF4;
}

bool Character::add_hex(char byte) {
  unsigned digit = 0;
  if (std::from_chars(&byte, &byte + 1, digit, 16).ec != std::errc()) return false;
  code_ = static_cast<std::uint16_t>(16 * code_ + digit);
  const bool is_second = state_ == State::kPairHex;
  --left_;
  if (left_ == 3) return !is_second || code_ == 0xD;
  if (left_ == 2) return is_second == (code_ >= 0xDC && code_ <= 0xDF);
  if (left_ == 0) state_ = code_ >= 0xD800 && code_ < 0xDC00 ? State::kPairSlash : State::kWhole;
  return true;
}

bool Character::advance(char byte) {
  switch (state_) {
    case State::kWhole:
      return begin(static_cast<std::uint8_t>(byte));
    case State::kUtf8:
      if (--left_ == 0) state_ = State::kWhole;
      return continues(std::exchange(code_, 0), static_cast<std::uint8_t>(byte));
    case State::kEscape:
    case State::kPairMark:
      if (byte != 'u') {
        return std::exchange(state_, State::kWhole) == State::kEscape &&
               std::string_view(R"("\/bfnrt)").find(byte) != std::string_view::npos;
      }
      state_ = state_ == State::kEscape ? State::kHex : State::kPairHex;
      left_ = 4;
      code_ = 0;
      return true;
    case State::kPairSlash:
      state_ = State::kPairMark;
      return byte == '\\';
    default:
      return add_hex(byte);
  }
}

}  // namespace kinglet::text::grammar
