// RMSNorm, with Op::constant as epsilon. A weight shorter than the input normalizes each chunk of its length,
// as QK-norm does each head.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kRmsNorm = {
    .name = "rms_norm",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int width = elementwise_shape(graph, op);
          return op.weight != kNone && width % graph.weights[op.weight].columns == 0 ? width : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          for (int first = 0, size = pass.graph.weights[op.weight].columns; first < op.width; first += size) {
            pass.floats().rms_norm(pass.input(op, 0)[row] + first, pass.weights[op.weight].vector,
                                   op.constant, size, pass.output(op)[row] + first);
          }
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          for (int first = 0, size = pass.graph.weights[op.weight].columns; first < op.width; first += size) {
            pass.floats().rms_norm_gradient(pass.input(op, 0)[row] + first, pass.weights[op.weight].vector,
                                            pass.gradient(op.output)[row] + first, op.constant, size,
                                            out + first);
          }
        },
};

}  // namespace kinglet::graph::ops
