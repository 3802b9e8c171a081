// Logit soft-capping, as in Gemma: cap * tanh(logit / cap). A cap of 0 leaves the logits as they are.
#pragma once

#include "kernels/kernels.h"

namespace kinglet::graph {

inline void soft_cap(const kernels::FloatKernels& floats, float cap, float* logits, int count) {
  if (cap == 0) return;
  const float inverse = 2 / cap;  // tanh(x) = 2 sigmoid(2 x) - 1
  for (int i = 0; i < count; ++i) logits[i] *= inverse;
  floats.sigmoid(logits, count, logits);
  for (int i = 0; i < count; ++i) logits[i] = (logits[i] - 0.5F) * (2 * cap);
}

// The derivative at a logit that is capped already.
inline float soft_cap_derivative(float cap, float capped) {
  return cap == 0 ? 1 : 1 - (capped / cap) * (capped / cap);
}

}  // namespace kinglet::graph
