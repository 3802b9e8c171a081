// The shared draft's own prompt lookup. Each earlier place in the text offers the token that came after it,
// with a weight that the draft has learnt to give; the head's guesses together have a weight of 1.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "draft/attention.h"
#include "kinglet/types.h"

namespace kinglet::draft {

// The gates. The first ones are a score for each kind of echo.
constexpr int kEchoKinds = 11;
constexpr int kScatteredGate = 11;
constexpr int kDistanceGate = 12;
constexpr int kAgreementGate = 13;  // how much it matters that the head finds the token likely
constexpr float kAgreementScale = 0.125F;

// How the text up to one place resembles the text's end.
struct Echo {
  static constexpr int kSpan = 16;

  Echo(std::span<const Token> tokens, int place) {
    const int last = static_cast<int>(tokens.size()) - 1;
    unsigned same = 0;
    for (int back = 0; back < std::min(kSpan, place + 1); ++back)
      same |= static_cast<unsigned>(tokens[place - back] == tokens[last - back]) << back;
    constexpr std::array<int, kSpan + 1> kKinds = {0, 2, 3, 4, 5, 6, 7, 7, 8, 8, 8, 8, 9, 9, 9, 9, 10};
    run = std::countr_one(same);
    kind = (same & 7) == 6 ? 1 : kKinds[run];  // 1: all but the last token
    scattered = static_cast<float>(std::popcount(same) - run) / 4;
    distance = static_cast<float>(std::bit_width(static_cast<unsigned>(last - place))) / 4 - 1.5F;
  }

  // `similarity` is the pointer's query times the place's key. `log_chance` is the head's, for the token.
  float log_weight(const float* gates, float similarity, float log_chance) const {
    constexpr float kMost = 30;
    return std::min(gates[kind] + gates[kScatteredGate] * scattered + gates[kDistanceGate] * distance +
                        kScoreScale * similarity + kAgreementScale * gates[kAgreementGate] * log_chance,
                    kMost);
  }

  int run = 0;  // of tokens that are the same
  int kind = 0;
  float scattered = 0;  // those before the run that are the same too
  float distance = 0;
};

}  // namespace kinglet::draft
