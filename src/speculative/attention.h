// A guess attends to the slots of tokens that the target has read, and never to other guesses. So a slot is
// written once, and a wrong guess leaves nothing to undo.
#pragma once

#include "kernels/kernels.h"
#include "speculative/shape.h"

namespace kinglet::speculative {

constexpr float kScoreScale = 0.125F;  // 1 / sqrt(kHeadSize)

// Those of neighbouring tokens, the oldest first.
struct Slots {
  const float* data = nullptr;
  std::size_t stride = 0;
  int count = 0;

  kernels::Components from(int column) const { return {data + column, false, stride, count}; }
};

// `weights` gets one for each slot, and one more: that of attending to nothing.
void weigh_slots(const kernels::FloatKernels& floats, const Slots& slots, int head, const float* queries,
                 float* weights);

// `weights` is scratch for the above.
void attend(const kernels::FloatKernels& floats, const Shape& shape, const Slots& slots, const float* queries,
            float* weights, float* out);

}  // namespace kinglet::speculative
