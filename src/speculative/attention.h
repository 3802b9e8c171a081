// The draft head's attention, with ALiBi position biases. A draft token attends only to the slots of tokens
// that the target model has run, never to other draft tokens. So a slot is written once, and a rejected draft
// leaves nothing to undo.
#pragma once

#include "kernels/kernels.h"
#include "speculative/shape.h"

namespace kinglet::speculative {

constexpr float kScoreScale = 0.125F;  // 1 / sqrt(kHeadSize)

// The slots of consecutive tokens, the oldest first.
struct Slots {
  const float* data = nullptr;
  std::size_t stride = 0;
  int count = 0;

  kernels::LowRankRows from(int column) const { return {data + column, false, stride, count}; }
};

// Writes one head's softmax weight for each slot, and one more for a null slot whose score is 0.
void attention_weights(const kernels::FloatKernels& floats, const Slots& slots, int head,
                       const float* queries, float* weights);

// `weights` is scratch for the above.
void attend(const kernels::FloatKernels& floats, const Shape& shape, const Slots& slots, const float* queries,
            float* weights, float* out);

}  // namespace kinglet::speculative
