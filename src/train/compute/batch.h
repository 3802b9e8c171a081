// A training batch: a few sequences packed end to end, with one row for each token.
#pragma once

#include <span>
#include <vector>

#include "kinglet/types.h"

namespace kinglet::train {

constexpr Token kNoToken = -1;

struct Span {
  int first = 0;
  int count = 0;
};

struct Batch {
  std::vector<Token> tokens;   // kNoToken for a virtual token of prompt tuning
  std::vector<Token> targets;  // what each row should predict, or kNoToken
  std::vector<Span> spans;     // each starts at position 0, and attends only to itself

  int rows() const { return static_cast<int>(tokens.size()); }

  // Adds a span. Its targets are `sequence` from index `first_target` on, and its last token is only a
  // target.
  void append(int virtual_tokens, std::span<const Token> sequence, int first_target) {
    spans.push_back({rows(), virtual_tokens + static_cast<int>(sequence.size()) - 1});
    tokens.resize(tokens.size() + virtual_tokens, kNoToken);
    targets.resize(tokens.size() + first_target - 1, kNoToken);
    tokens.insert(tokens.end(), sequence.begin(), sequence.end() - 1);
    targets.insert(targets.end(), sequence.begin() + first_target, sequence.end());
  }
};

}  // namespace kinglet::train
