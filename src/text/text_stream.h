// Turns tokens' bytes into text that can be shown. A token may end inside a character or a stop string, so
// some bytes wait for the next token. The result does not depend on where the bytes were cut.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace kinglet::text {

// The views that it returns are valid until the next push() or finish().
class TextStream {
 public:
  // The text ends just before the stop string that is completed first; on a tie, before the longest.
  // Nothing is allocated later while at most `reserve_bytes` have been pushed in all.
  TextStream(std::vector<std::string> stops, std::size_t reserve_bytes);

  // What may now be shown, in whole characters. Invalid bytes become U+FFFD. Empty once stopped.
  std::string_view push(std::string_view token_bytes);
  // What was held back.
  std::string_view finish();

  bool stopped() const { return stop_ >= 0; }
  std::string_view stop() const { return stopped() ? stops_[stop_].text() : ""; }  // the one that ended it
  // All that has been released.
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
  std::string unfinished_;  // the first bytes of a character
  std::string text_;
  std::size_t released_ = 0;
  int stop_ = -1;  // into stops_
};

}  // namespace kinglet::text
