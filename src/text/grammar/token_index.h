// Computes the token mask for constrained decoding without trying every token. Inside a string nearly all
// tokens are allowed, and a table of lengths decides. Elsewhere few are, so the sorted vocabulary is walked
// like a trie: one rejected byte skips every token with that prefix.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "text/grammar/matcher.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text::grammar {

// Threads may share it.
class TokenIndex {
 public:
  // Indexes the first `vocabulary` tokens. Hidden and empty tokens are never allowed.
  TokenIndex(const Tokenizer& tokenizer, int vocabulary);
  static std::size_t bytes(int vocabulary);

  // Writes 1 or 0 for each token.
  void mark_allowed(Matcher& matcher, std::span<std::uint8_t> allowed) const;
  // Visits the tokens that may follow the bytes that `matcher` has tried, in the order of their bytes, for as
  // long as `visit` returns true.
  void for_each_allowed(Matcher& matcher, FunctionRef<bool(Token)> visit) const {
    walk(all_, matcher, visit);
  }

 private:
  // Entries are sorted by their tokens' bytes.
  struct Entry {
    Token token;
    std::uint32_t shared : 9;  // the length of the prefix shared with the previous entry
    std::uint32_t next : 23;   // the first later entry with a smaller `shared`
  };

  std::vector<Entry> make_entries(std::span<const Token> tokens) const;
  void walk(std::span<const Entry> entries, Matcher& matcher, FunctionRef<bool(Token)> visit) const;

  const Tokenizer& tokenizer_;
  std::vector<std::uint8_t> plain_lengths_;  // in characters; 0 unless all are plain (see Matcher)
  std::vector<Entry> all_;
  std::vector<Entry> not_plain_;
};

}  // namespace kinglet::text::grammar
