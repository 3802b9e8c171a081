// Finds tokens that begin a word as the tokenizer never would. Where a grammar allows only "negative", the
// mask allows "n" too, which a model gives the probability of every word that does start with that token.
// The "egative" that must follow is a spelling that it has never seen.
#pragma once

#include <string>

#include "text/grammar/token_index.h"

namespace kinglet::text::grammar {

// It allocates only in its constructor.
class SpellingCheck {
 public:
  explicit SpellingCheck(const Tokenizer& tokenizer);

  // Whether `token`, which is allowed, ends inside a word where BPE would not cut, whatever follows it.
  bool is_odd(const TokenIndex& index, Matcher& matcher, Token token);

 private:
  bool has_spelling(const TokenIndex& index, Matcher& matcher, Token token, int depth);
  bool begins(Token token, std::string_view next);

  const Tokenizer* tokenizer_;
  WordEncoder encoder_;
  std::string word_;
  std::vector<Token> tokens_;
  int followers_ = 0;  // that this search has visited
};

}  // namespace kinglet::text::grammar
