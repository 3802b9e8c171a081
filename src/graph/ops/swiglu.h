// SwiGLU of a fused gate and up projection: silu(the first half of the input) * its second half.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kSwiGlu = {
    .name = "swiglu",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int width = graph.ops[op.inputs[0]].width;
          return width % 2 == 0 ? width / 2 : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          const float* const gate = pass.input(op, 0)[row];
          pass.floats().silu_times(gate, gate + op.width, op.width, pass.output(op)[row]);
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          const float* const gate = pass.input(op, 0)[row];
          const float* const gradient = pass.gradient(op.output)[row];
          pass.floats().multiply(gradient, gate + op.width, op.width, out);
          pass.floats().silu_gradient(gate, out, op.width, out);
          pass.floats().silu_times(gate, gradient, op.width, out + op.width);
        },
};

}  // namespace kinglet::graph::ops
