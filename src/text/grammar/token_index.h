// Finds the tokens that a matcher would take, without trying each. Inside a string nearly all are allowed,
// and it takes a table to tell. Elsewhere nearly none are, and one refused byte rules out all that start with
// it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/grammar/matcher.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text::grammar {

// Threads may share it.
class TokenIndex {
 public:
  // Of the first `vocabulary` tokens. It never allows a hidden or an empty one.
  TokenIndex(const Tokenizer& tokenizer, int vocabulary);
  static std::size_t bytes(int vocabulary);

  // Writes 1 or 0 for each token.
  void mark_allowed(Matcher& matcher, std::span<std::uint8_t> allowed) const;

 private:
  // In the order of their bytes.
  struct Entry {
    Token token;
    std::uint32_t shared : 9;  // first bytes, with the entry before
    std::uint32_t next : 23;   // the first later entry that shares fewer
  };

  std::vector<Entry> sorted(std::span<const Token> tokens) const;
  void walk(std::span<const Entry> entries, Matcher& matcher, std::span<std::uint8_t> allowed) const;

  const Tokenizer& tokenizer_;
  std::vector<std::uint8_t> plain_lengths_;  // in characters; 0 unless all are plain: see Matcher::room()
  std::vector<Entry> all_;
  std::vector<Entry> not_plain_;
};

}  // namespace kinglet::text::grammar
