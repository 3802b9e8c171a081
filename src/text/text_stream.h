// Streaming detokenization with stop strings. A token may end inside a UTF-8 character or a stop string, so
// some bytes are held back for the next token. The output does not depend on the token boundaries.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "text/kmp_matcher.h"

namespace kinglet::text {

// Returned views are valid until the next push() or finish().
class TextStream {
 public:
  // The text ends just before the stop string that is completed first; on a tie, before the longest.
  // Nothing is allocated later while at most `reserve_bytes` have been pushed in all.
  TextStream(std::vector<std::string> stops, std::size_t reserve_bytes);

  // Returns newly displayable text, in whole characters. Invalid bytes become U+FFFD. Empty once stopped.
  std::string_view push(std::string_view token_bytes);
  // Flushes the held-back text.
  std::string_view finish();

  bool stopped() const { return stop_ >= 0; }
  std::string_view stop() const {
    return stopped() ? stops_[stop_].needle() : "";
  }  // the stop string matched
  // All text released so far.
  std::string_view text() const { return std::string_view(text_).substr(0, released_); }

 private:
  void decode(char byte);
  void append(std::string_view character);
  std::string_view release();

  std::vector<KmpMatcher> stops_;
  std::string partial_;  // the leading bytes of an incomplete character
  std::string text_;
  std::size_t released_ = 0;
  int stop_ = -1;  // into stops_
};

}  // namespace kinglet::text
