// Multiplies each head's channels by one factor: a channel of the second input, or else of Op::weight.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline void scale_heads(const float* x, int width, const float* factors, int heads, float* out) {
  const int size = width / heads;
  for (int head = 0; head < heads; ++head) {
    const float factor = factors[head];
    for (int i = head * size; i < (head + 1) * size; ++i) out[i] = x[i] * factor;
  }
}

inline constexpr OpType kHeadGate = {
    .name = "head_gate",
    .inputs = 2,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int width = graph.ops[op.inputs[0]].width;
          return width % graph.ops[op.inputs[1]].width == 0 ? width : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          scale_heads(pass.input(op, 0)[row], op.width, pass.input(op, 1)[row],
                      pass.graph.ops[op.inputs[1]].width, pass.output(op)[row]);
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int input, float* out) {
          const float* const gradient = pass.gradient(op.output)[row];
          const int heads = pass.graph.ops[op.inputs[1]].width;
          if (input == 0) return scale_heads(gradient, op.width, pass.input(op, 1)[row], heads, out);
          for (int head = 0, size = op.width / heads; head < heads; ++head)
            pass.floats().dots(gradient + head * size, {pass.input(op, 0)[row] + head * size, false, 0, 1},
                               size, out + head);
        },
};

inline void scale_heads_by_weight(const Pass& pass, const Op& op, const float* x, float* out) {
  scale_heads(x, op.width, pass.weights[op.weight].vector, pass.graph.weights[op.weight].columns, out);
}

inline constexpr OpType kHeadScale = {
    .name = "head_scale",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int width = elementwise_shape(graph, op);
          return op.weight != kNone && width % graph.weights[op.weight].columns == 0 ? width : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          scale_heads_by_weight(pass, op, pass.input(op, 0)[row], pass.output(op)[row]);
        },
    .backward_row = [](const Pass& pass, const Op& op, int row, int /*input*/,
                       float* out) { scale_heads_by_weight(pass, op, pass.gradient(op.output)[row], out); },
    .backward_reads_inputs = false,
};

}  // namespace kinglet::graph::ops
