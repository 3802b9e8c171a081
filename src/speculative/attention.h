// The draft head's attention op, with ALiBi position biases. A draft token attends only to the slots of
// tokens that the target model has run, never to other draft tokens. So a slot is written once, and a
// rejected draft leaves nothing to undo.
#pragma once

#include "graph/modules.h"
#include "speculative/trained/shape.h"

namespace kinglet::speculative {

constexpr float kScoreScale = 0.125F;  // 1 / sqrt(kHeadSize)
constexpr int kMaxSlots = 1024;

// The slots of consecutive tokens, the oldest first.
struct Slots {
  const float* data = nullptr;
  std::size_t stride = 0;
  int count = 0;

  kernels::LowRankRows from(int column) const { return {data + column, false, stride, count}; }
};

// The op's input is the queries. A row attends to the first Row::position slots of its states.
extern const graph::OpType kSlotAttention;
// Row::states for it. Backward accumulates into `gradients`.
graph::LayerStates slot_states(tensor::Rows slots, tensor::Rows gradients = {});

}  // namespace kinglet::speculative
