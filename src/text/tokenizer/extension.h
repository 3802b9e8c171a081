// More tokens for a tokenizer: merges that rank after all of its own. So a text is first spelt as before, and
// then neighbours within a word are joined.
#pragma once

#include <span>
#include <vector>

#include "base/file.h"
#include "kinglet/types.h"

namespace kinglet::text {

constexpr int kMaxNewTokens = 16'384;
constexpr std::size_t kMaxNewTokenBytes = 256;

struct TokenPair {
  Token left;
  Token right;
};

struct Extension {
  Token first = 0;                 // the size of the model's own vocabulary
  std::vector<TokenPair> pairs{};  // token `first + i` joins these two earlier ones

  int size() const { return static_cast<int>(pairs.size()); }
  bool is_new(Token token) const { return token >= first; }
  Token first_piece(Token token) const {
    return is_new(token) ? first_piece(pairs[token - first].left) : token;
  }
  // Appends the old tokens that `token` stands for, or itself if it is one.
  void measurement(Token token, std::vector<Token>& out) const;
  std::vector<Token> old_spelling(std::span<const Token> tokens) const;
};

// A compiled tokenizer with the new tokens, in place of any that it had beyond the model's vocabulary.
// Refuses a pair that no text could make.
std::vector<std::byte> extend_tokenizer(Bytes compiled, const Extension& extension);

}  // namespace kinglet::text
