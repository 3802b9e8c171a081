// A few sequences side by side, as one step sees them.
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
  std::vector<Token> tokens;   // kNoToken for a virtual one
  std::vector<Token> targets;  // what each row should predict, or kNoToken
  std::vector<Span> spans;     // each starts at position 0, and sees only itself

  int rows() const { return static_cast<int>(tokens.size()); }
};

}  // namespace kinglet::train
