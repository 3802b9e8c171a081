// Computes the token mask for constrained decoding without trying every token. Inside a string nearly all
// tokens are allowed, and a table of lengths decides. Elsewhere few are, so the sorted vocabulary is walked
// like a trie: one rejected byte skips every token with that prefix. Top-k sampling needs only the k best
// allowed tokens, so where many are allowed, only tokens that score high enough are tried.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "tensor/top_k.h"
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
  // Whether so many are allowed that mark_best() is the quicker one. It is estimated from a sample.
  bool allows_many(Matcher& matcher) const;
  // Writes 1 only for the best.size() allowed tokens with the highest scores. `best` is scratch. Without a
  // `matcher`, any token is allowed.
  void mark_best(Matcher* matcher, const kernels::FloatKernels& floats, std::span<const float> scores,
                 std::span<tensor::Scored> best, std::span<std::uint8_t> allowed) const;
  // Visits the tokens that may follow the bytes that `matcher` has tried, in the order of their bytes, for as
  // long as `visit` returns true.
  void for_each_allowed(Matcher& matcher, FunctionRef<bool(Token)> visit) const {
    walk(all_, matcher, visit);
  }

 private:
  // Entries are sorted by their tokens' bytes. A forward pass leaves the CPU's caches cold, so an entry has
  // all that it takes to skip it.
  struct Entry {
    std::uint32_t token : 24;
    std::uint32_t byte : 8;    // its first after the shared ones
    std::uint32_t shared : 9;  // the length of the prefix shared with the previous entry, short of the whole
    std::uint32_t next : 23;   // the first later entry whose `shared` is no larger
  };

  bool is_indexed(Token token) const;
  std::vector<Entry> make_entries(std::span<const Token> tokens) const;
  void walk(std::span<const Entry> entries, Matcher& matcher, FunctionRef<bool(Token)> visit) const;

  const Tokenizer& tokenizer_;
  std::vector<std::uint8_t> plain_lengths_;  // in characters; 0 unless all are plain (see Matcher)
  std::vector<Entry> all_;
  std::vector<Entry> not_plain_;
  std::vector<std::string> samples_;  // evenly spaced among all_
};

}  // namespace kinglet::text::grammar
