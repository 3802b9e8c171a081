// Goes on with a tokenizer's byte-pair training, on words in its own spelling.
#pragma once

#include <cstdint>
#include <vector>

#include "text/tokenizer/extension.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::train {

struct Word {
  std::vector<Token> tokens;
  std::int64_t weight = 0;  // what it is worth to make it one token shorter; it may be negative
};

struct MergeLimits {
  int tokens;
  std::int64_t min_gain;  // at least 1
};

// Always takes the pair that gains most, and leaves the words in their new spelling. A new token is never
// another spelling of an old one, and holds whole characters or leads towards one.
text::Extension learn_merges(const text::Tokenizer& tokenizer, Token first, std::vector<Word>& words,
                             const MergeLimits& limits);

}  // namespace kinglet::train
