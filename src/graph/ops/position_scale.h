// Llama 4's attention temperature: queries times 1 + Op::constant * ln(1 + floor(position / Op::sizes[0])).
// It stops growing at the trained context, where the KV cache caps distances too.
#pragma once

#include <algorithm>
#include <cmath>

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline void scale_by_position(const Pass& pass, const Op& op, int row, const float* x, float* out) {
  const int steps = std::min(pass.rows[row]->position, pass.graph.trained_context - 1) / op.sizes[0];
  const float factor = 1 + op.constant * std::log(static_cast<float>(1 + steps));
  for (int i = 0; i < op.width; ++i) out[i] = x[i] * factor;
}

inline constexpr OpType kPositionScale = {
    .name = "position_scale",
    .inputs = 1,
    .shape = [](const Graph& graph,
                const Op& op) { return op.sizes[0] > 0 ? elementwise_shape(graph, op) : 0; },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          scale_by_position(pass, op, row, pass.input(op, 0)[row], pass.output(op)[row]);
        },
    .backward_row = [](const Pass& pass, const Op& op, int row, int /*input*/,
                       float* out) { scale_by_position(pass, op, row, pass.gradient(op.output)[row], out); },
    .backward_reads_inputs = false,
};

}  // namespace kinglet::graph::ops
