// The shared draft's own prompt lookup. Each earlier place in the text offers the token that came after it,
// with a weight that the draft has learnt to give; the head's guesses together have a weight of 1.
#pragma once

#include <cmath>

#include "speculative/attention.h"
#include "speculative/ngram_match.h"

namespace kinglet::speculative {

// The first gates are a score for each kind of echo.
constexpr int kScatteredGate = kMatchKinds;
constexpr int kDistanceGate = kMatchKinds + 1;
constexpr int kAgreementGate = kMatchKinds + 2;  // how much it matters that the head finds the token likely
constexpr float kAgreementScale = 0.125F;
constexpr float kMinLogWeight = -40;

// `similarity` is the pointer's query times the place's key. `log_chance` is the head's, for the token.
inline float pointer_weight(const float* gates, const NgramMatch& echo, float similarity, float log_chance) {
  const float score = gates[echo.kind] + gates[kScatteredGate] * echo.scattered +
                      gates[kDistanceGate] * echo.distance + kScoreScale * similarity +
                      kAgreementScale * gates[kAgreementGate] * log_chance;
  return std::exp(std::clamp(score, kMinLogWeight, -kMinLogWeight));
}

}  // namespace kinglet::speculative
