// The draft head's pointer (copy) mechanism: a learned prompt lookup. Each earlier position proposes the
// token that followed it, with a learned weight; the LM head's probabilities together have a weight of 1.
#pragma once

#include <cmath>

#include "speculative/attention.h"
#include "speculative/ngram_match.h"

namespace kinglet::speculative {

// The first gates are a score for each NgramMatch::kind.
constexpr int kScatteredGate = kMatchKinds;
constexpr int kDistanceGate = kMatchKinds + 1;
constexpr int kAgreementGate = kMatchKinds + 2;  // weighs the LM head's log probability of the token
constexpr float kAgreementScale = 0.125F;
constexpr float kMinLogWeight = -40;

// `similarity` is the pointer's query dotted with the position's key. `log_probability` is the LM head's.
inline float pointer_weight(const float* gates, const NgramMatch& match, float similarity,
                            float log_probability) {
  const float score = gates[match.kind] + gates[kScatteredGate] * match.scattered +
                      gates[kDistanceGate] * match.distance + kScoreScale * similarity +
                      kAgreementScale * gates[kAgreementGate] * log_probability;
  return std::exp(std::clamp(score, kMinLogWeight, -kMinLogWeight));
}

}  // namespace kinglet::speculative
