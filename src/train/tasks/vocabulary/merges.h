// Continues a tokenizer's BPE training, on words that it has already tokenized.
#pragma once

#include <cstdint>
#include <vector>

#include "text/tokenizer/extension.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::train {

struct Word {
  std::vector<Token> tokens;
  std::int64_t weight = 0;  // the gain from making it one token shorter; may be negative
};

struct MergeLimits {
  int tokens;
  std::int64_t min_gain;  // at least 1
};

// Greedily merges the pair with the largest gain, and leaves `words` tokenized with the new tokens. A new
// token never has an existing token's bytes, and is either valid UTF-8 or continues a partial character.
text::Extension learn_merges(const text::Tokenizer& tokenizer, Token first, std::vector<Word>& words,
                             const MergeLimits& limits);

}  // namespace kinglet::train
