// Knuth-Morris-Pratt search, a byte at a time. A long needle costs no more for each byte than a short one.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kinglet::text {

class KmpMatcher {
 public:
  explicit KmpMatcher(std::string needle) : needle_(std::move(needle)), border_(needle_.size() + 1) {
    for (std::size_t n = 1; n < needle_.size(); ++n) border_[n + 1] = advance(border_[n], needle_[n]);
  }

  void feed(char byte) { matched_ = advance(matched_, byte); }
  void reset() { matched_ = 0; }

  std::string_view needle() const { return needle_; }
  std::size_t matched() const { return matched_; }
  bool complete() const { return matched_ == needle_.size(); }

 private:
  std::size_t advance(std::size_t matched, char byte) const {
    while (matched > 0 && needle_[matched] != byte) matched = border_[matched];
    return needle_[matched] == byte ? matched + 1 : 0;
  }

  std::string needle_;
  std::vector<std::size_t> border_;  // [n]: the longest proper suffix of the first n bytes that is a prefix
  std::size_t matched_ = 0;
};

}  // namespace kinglet::text
