// BPE encoding of one pre-tokenized word: repeatedly merges the lowest-ranked pair, leftmost first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer_tables.h"

namespace kinglet::text {

// Holds scratch buffers, so each thread needs its own.
class WordEncoder {
 public:
  static constexpr std::size_t kWindow = 1024;

  // No merge or whole-word lookup yields a token whose entry in `banned` is true. `banned` may be shorter
  // than the vocabulary. `window` changes the speed, never the result.
  WordEncoder(const TokenizerTables& tables, const std::vector<bool>& banned, std::size_t window = kWindow)
      : tables_(tables), banned_(banned), window_(window) {}

  void reserve(std::size_t bytes);  // so that no word up to that long allocates
  void encode(std::string_view word, std::vector<Token>& out);

 private:
  struct Piece {
    Token token;
    std::uint32_t length;  // in symbols

    bool operator==(const Piece&) const = default;
  };

  // Indexed by the symbol at which it starts.
  struct Node {
    Piece piece;
    std::uint32_t previous;
    const Merge* next_merge;  // null also once the node has been absorbed
  };

  bool is_banned(Token token) const {
    return static_cast<std::size_t>(token) < banned_.size() && banned_[token];
  }
  const Merge* find_merge(Token left, Token right) const;
  Token find_in(std::span<const Token> sorted, std::string_view bytes) const;
  bool add_symbols(std::string_view unit);
  void split_into_symbols(std::string_view word);
  void extend(std::size_t begin, std::size_t end);
  void merge(std::span<const Token> symbols);
  void enqueue_merge(std::uint32_t at);

  const TokenizerTables& tables_;
  const std::vector<bool>& banned_;
  std::size_t window_;
  std::vector<Token> symbols_;
  std::vector<Piece> pieces_;
  std::vector<Node> nodes_;
  std::vector<std::uint64_t> queue_;  // a heap of rank << 32 | node
};

}  // namespace kinglet::text
