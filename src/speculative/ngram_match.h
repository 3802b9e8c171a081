// Features of the n-gram match between the text that ends at an earlier position and the end of the text. The
// better the match, the likelier the text is to continue as it did there.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "kinglet/types.h"

namespace kinglet::speculative {

constexpr int kMatchKinds = 11;
constexpr int kMaxMatchDistance = 8192;  // in tokens: no search goes further back

struct NgramMatch {
  static constexpr int kSpan = 16;

  NgramMatch(std::span<const Token> tokens, int position) {
    const int last = static_cast<int>(tokens.size()) - 1;
    unsigned same = 0;
    for (int back = 0; back < std::min(kSpan, position + 1); ++back)
      same |= static_cast<unsigned>(tokens[position - back] == tokens[last - back]) << back;
    constexpr std::array<int, kSpan + 1> kKinds = {0, 2, 3, 4, 5, 6, 7, 7, 8, 8, 8, 8, 9, 9, 9, 9, 10};
    run = std::countr_one(same);
    kind = (same & 7) == 6 ? 1 : kKinds[run];
    scattered = static_cast<float>(std::popcount(same) - run) / 4;
    distance = static_cast<float>(std::bit_width(static_cast<unsigned>(last - position))) / 4 - 1.5F;
  }

  int run = 0;   // the length of the matching suffix
  int kind = 0;  // 0: no match. 1: only the last token differs, as after a correction. The rest: by run.
  float scattered = 0;  // grows with the matching tokens before the run
  float distance = 0;
};

}  // namespace kinglet::speculative
