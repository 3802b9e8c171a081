// RMSNorm, with Op::constant as epsilon. A weight shorter than the input normalizes each chunk of its length,
// as QK-norm does each head. Without a weight, the chunks have Op::sizes[0] channels.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline int norm_size(const Graph& graph, const Op& op) {
  return op.weight == kNone ? op.sizes[0] : graph.weights[op.weight].columns;
}

inline const float* norm_weight(const Pass& pass, const Op& op) {
  return op.weight == kNone ? tensor::ones() : pass.weights[op.weight].vector;
}

inline constexpr OpType kRmsNorm = {
    .name = "rms_norm",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int width = elementwise_shape(graph, op);
          const int size = norm_size(graph, op);
          return size > 0 && width % size == 0 && (op.weight != kNone || size <= kernels::kMaxChannels)
                     ? width
                     : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          for (int first = 0, size = norm_size(pass.graph, op); first < op.width; first += size) {
            pass.floats().rms_norm(pass.input(op, 0)[row] + first, norm_weight(pass, op), op.constant, size,
                                   pass.output(op)[row] + first);
          }
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          for (int first = 0, size = norm_size(pass.graph, op); first < op.width; first += size) {
            pass.floats().rms_norm_gradient(pass.input(op, 0)[row] + first, norm_weight(pass, op),
                                            pass.gradient(op.output)[row] + first, op.constant, size,
                                            out + first);
          }
        },
};

}  // namespace kinglet::graph::ops
