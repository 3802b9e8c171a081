// Validates the characters of a JSON string a byte at a time: well-formed UTF-8, and escapes whose surrogates
// are paired.
#pragma once

#include <cstdint>

namespace kinglet::text::grammar {

class CharacterMatcher {
 public:
  // False if no character continues with `byte`, which leaves the state invalid. A bare quote is rejected.
  bool advance(char byte);
  bool is_complete() const { return state_ == State::kComplete; }
  bool is_escape() const { return state_ == State::kEscape; }
  int remaining_bytes() const { return remaining_; }  // of a UTF-8 sequence

 private:
  enum class State : std::uint8_t { kComplete, kUtf8, kEscape, kHex, kPairBackslash, kPairEscape, kPairHex };

  bool begin(std::uint8_t byte);
  bool add_hex(char byte);

  State state_ = State::kComplete;
  std::uint8_t remaining_ = 0;  // bytes or hex digits
  std::uint16_t code_ = 0;      // the hex digits so far, or the lead byte until another follows it
};

}  // namespace kinglet::text::grammar
