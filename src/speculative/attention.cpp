#include "speculative/attention.h"

#include <algorithm>
#include <array>

namespace kinglet::speculative {
namespace {

// ALiBi: the score penalty for each token of distance, by head. It is the draft's only position encoding.
constexpr std::array<float, 4> kAlibiSlopes = {1.0F / 64, 1.0F / 2, 1.0F / 8, 1.0F / 256};

}  // namespace

void attention_weights(const kernels::FloatKernels& floats, const Slots& slots, int head,
                       const float* queries, float* weights) {
  floats.dots(queries + head * kHeadSize, slots.from(head * kHeadSize), kHeadSize, weights);
  const float slope = kAlibiSlopes[head % kAlibiSlopes.size()] / kScoreScale;
  for (int slot = 0; slot < slots.count; ++slot)
    weights[slot] -= slope * static_cast<float>(slots.count - 1 - slot);
  weights[slots.count] = 0;
  floats.softmax(weights, kScoreScale, slots.count + 1);
}

void attend(const kernels::FloatKernels& floats, const Shape& shape, const Slots& slots, const float* queries,
            float* weights, float* out) {
  std::fill_n(out, shape.attention(), 0.0F);
  for (int head = 0; head < shape.heads; ++head) {
    attention_weights(floats, slots, head, queries, weights);
    floats.add_weighted(weights, slots.from(shape.attention() + head * kHeadSize), kHeadSize,
                        out + head * kHeadSize);
  }
}

}  // namespace kinglet::speculative
