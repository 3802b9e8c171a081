// Splits a text at its added tokens, before pre-tokenization, as Hugging Face's tokenizers does.
#pragma once

#include <bitset>
#include <functional>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer_tables.h"
#include "text/tokenizer/unicode.h"

namespace kinglet::text {

class AddedTokenFinder {
 public:
  // tokenizers searches twice: the raw text for some tokens, then the normalized rest for the others.
  enum class Pass { kRaw, kNormalized };

  AddedTokenFinder(const TokenizerTables& tables, Pass pass);

  // Appends each added token to `out`, and calls `between` in order with each segment of other text. The
  // leftmost token wins, then the longest. A control token (`is_control`, by id) never matches marked bytes.
  void split(MarkedView input, const std::vector<bool>& is_control, std::vector<Token>& out,
             const std::function<void(MarkedView)>& between) const;

  // The longest token that `text`, which is not empty, starts with. Null if there is none.
  const AddedToken* first_in(std::string_view text) const;

 private:
  struct Entry {
    std::string_view content;
    const AddedToken* token;
  };

  const Entry* longest_at(MarkedView input, std::size_t at, const std::vector<bool>& is_control) const;

  std::vector<Entry> entries_;  // by content
  std::bitset<256> first_bytes_;
};

}  // namespace kinglet::text
