// Vocabulary extension: new tokens as BPE merges that rank after all of the base tokenizer's. A text is first
// tokenized with the base vocabulary, and then adjacent tokens within a word are merged.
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
  // Appends the base tokens that `token` expands to, or `token` itself if it is one.
  void append_base_tokens(Token token, std::vector<Token>& out) const;
  std::vector<Token> to_base_tokens(std::span<const Token> tokens) const;
};

// Returns the compiled tokenizer with the new tokens, which replace any that it had beyond the model's
// vocabulary. Rejects a pair that no text could produce.
std::vector<std::byte> extend_tokenizer(Bytes compiled, const Extension& extension);

}  // namespace kinglet::text
