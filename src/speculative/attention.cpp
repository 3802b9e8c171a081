#include "speculative/attention.h"

#include <algorithm>
#include <array>

#include "graph/pass.h"

namespace kinglet::speculative {
namespace {

using graph::Op;
using graph::Pass;

// ALiBi: the score penalty for each token of distance, by head. It is the draft's only position encoding.
constexpr std::array<float, 4> kAlibiSlopes = {1.0F / 64, 1.0F / 2, 1.0F / 8, 1.0F / 256};

struct SlotState final : graph::LayerState {
  SlotState(tensor::Rows values, tensor::Rows grads) : slots(values), gradients(grads) {}

  tensor::Rows slots;
  tensor::Rows gradients;
};

const SlotState& state_of(const graph::Row& row) {
  return static_cast<const SlotState&>(*row.states->front());
}

// Writes the softmax weights of the head whose keys start at column `keys`: one for each slot, and one more
// for a null slot whose score is 0.
Slots attention_weights(const Pass& pass, const Op& op, int row, int keys, float* weights) {
  const tensor::Rows all = state_of(*pass.rows[row]).slots;
  const Slots slots = {all.data, all.stride, pass.rows[row]->position};
  pass.floats().dots(pass.input(op, 0)[row] + keys, slots.from(keys), kHeadSize, weights);
  const float slope = kAlibiSlopes[keys / kHeadSize % kAlibiSlopes.size()] / kScoreScale;
  for (int slot = 0; slot < slots.count; ++slot)
    weights[slot] -= slope * static_cast<float>(slots.count - 1 - slot);
  weights[slots.count] = 0;
  pass.floats().softmax(weights, kScoreScale, slots.count + 1);
  return slots;
}

void attend(const Pass& pass, const Op& op, int row) {
  float weights[kMaxSlots + 1];
  float* const out = pass.output(op)[row];
  std::fill_n(out, op.width, 0.0F);
  for (int keys = 0; keys < op.width; keys += kHeadSize) {
    const Slots slots = attention_weights(pass, op, row, keys, weights);
    pass.floats().add_weighted(weights, slots.from(op.width + keys), kHeadSize, out + keys);
  }
}

void attend_backward(const Pass& pass, const Op& op, int row) {
  const kernels::FloatKernels& floats = pass.floats();
  float weights[kMaxSlots + 1];
  float grads[kMaxSlots + 1];
  float* const out = pass.gradient(op.inputs[0])[row];
  std::fill_n(out, op.width, 0.0F);
  for (int keys = 0; keys < op.width; keys += kHeadSize) {
    const Slots slots = attention_weights(pass, op, row, keys, weights);
    // Adds factors[slot] * x to each slot's gradient, at `column`.
    const auto add_outer = [&](const float* factors, const float* x, int column) {
      const tensor::Rows total = state_of(*pass.rows[row]).gradients.from(0, column);
      floats.gemm({factors, 1, 0, {x, 0}, total.out(), slots.count, 1, kHeadSize, true});
    };
    const float* const gradient = pass.gradient(op.output)[row] + keys;
    add_outer(weights, gradient, op.width + keys);
    floats.dots(gradient, slots.from(op.width + keys), kHeadSize, grads);
    grads[slots.count] = 0;
    floats.softmax_gradient(weights, kScoreScale, slots.count + 1, grads);
    add_outer(grads, pass.input(op, 0)[row] + keys, keys);
    floats.add_weighted(grads, slots.from(keys), kHeadSize, out + keys);
  }
}

}  // namespace

const graph::OpType kSlotAttention = {
    .name = "slot_attention",
    .inputs = 1,
    .shape = graph::elementwise_shape,
    .forward =
        [](const Pass& pass, const graph::Step& step, graph::RowFunction prologue) {
          pass.for_each_row([&](int row, int worker) {
            if (prologue) prologue(row, worker);
            attend(pass, pass.graph.ops[step.ops[0]], row);
          });
        },
    .backward =
        [](const Pass& pass, const Op& op, graph::RowFunction prologue) {
          pass.for_each_row(prologue);
          // A sequence's rows accumulate into the same slots, so its first row's task takes them all.
          pass.workers.parallel_for(pass.row_count(), pass.threads, [&](int first, int /*worker*/) {
            const graph::LayerStates* const states = pass.rows[first]->states;
            if (first > 0 && pass.rows[first - 1]->states == states) return;
            for (int row = first; row < pass.row_count() && pass.rows[row]->states == states; ++row)
              attend_backward(pass, op, row);
          });
        },
};

graph::LayerStates slot_states(tensor::Rows slots, tensor::Rows gradients) {
  graph::LayerStates states;
  states.push_back(std::make_unique<SlotState>(slots, gradients));
  return states;
}

}  // namespace kinglet::speculative
