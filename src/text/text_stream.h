// Streaming detokenization with stop strings. A token may end inside a UTF-8 character or a stop string, so
// some bytes are held back for the next token. The output does not depend on the token boundaries.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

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
  std::string_view stop() const { return stopped() ? stops_[stop_].text() : ""; }  // the stop string matched
  // All text released so far.
  std::string_view text() const { return std::string_view(text_).substr(0, released_); }

 private:
  // Knuth-Morris-Pratt, so that long stop strings cost no more for each byte than short ones.
  class StopMatcher {
   public:
    explicit StopMatcher(std::string stop);

    void feed(char byte) { matched_ = advance(matched_, byte); }
    void reset() { matched_ = 0; }
    std::string_view text() const { return stop_; }
    std::size_t matched() const { return matched_; }
    bool complete() const { return matched_ == stop_.size(); }

   private:
    std::size_t advance(std::size_t matched, char byte) const;

    std::string stop_;
    std::vector<std::size_t> border_;  // [n]: the longest proper suffix of the first n bytes that is a prefix
    std::size_t matched_ = 0;
  };

  void decode(char byte);
  void append(std::string_view character);
  std::string_view release();

  std::vector<StopMatcher> stops_;
  std::string partial_;  // the leading bytes of an incomplete character
  std::string text_;
  std::size_t released_ = 0;
  int stop_ = -1;  // into stops_
};

}  // namespace kinglet::text
