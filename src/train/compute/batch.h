// A training batch: a few sequences packed end to end, with one row for each token.
#pragma once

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
};

}  // namespace kinglet::train
