// The gates of a recurrent layer, with one channel for each head, as Mamba-2 defines them and the gated delta
// net reuses them. Op::weight is dt_bias for the first, and A_log for the second.
#pragma once

#include <algorithm>
#include <cmath>

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline int one_weight_per_channel(const Graph& graph, const Op& op) {
  const int width = elementwise_shape(graph, op);
  return op.weight != kNone && graph.weights[op.weight].columns == width ? width : 0;
}

// softplus(x + weight)
inline constexpr OpType kTimeStep = {
    .name = "time_step",
    .inputs = 1,
    .shape = one_weight_per_channel,
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          for (int i = 0; i < op.width; ++i) {
            const float x = pass.input(op, 0)[row][i] + pass.weights[op.weight].vector[i];
            pass.output(op)[row][i] = std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
          }
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          pass.floats().add(pass.input(op, 0)[row], pass.weights[op.weight].vector, op.width, out);
          pass.floats().sigmoid(out, op.width, out);
          pass.floats().multiply(out, pass.gradient(op.output)[row], op.width, out);
        },
};

// exp(-exp(weight) * the time step)
inline constexpr OpType kDecay = {
    .name = "decay",
    .inputs = 1,
    .shape = one_weight_per_channel,
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          // Below this it would soon make denormal floats, which are slow, and would change no sum.
          constexpr float kMinExponent = -30;
          for (int i = 0; i < op.width; ++i) {
            const float exponent = -std::exp(pass.weights[op.weight].vector[i]) * pass.input(op, 0)[row][i];
            pass.output(op)[row][i] = exponent < kMinExponent ? 0 : std::exp(exponent);
          }
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          for (int i = 0; i < op.width; ++i) {
            const float rate = -std::exp(pass.weights[op.weight].vector[i]);
            out[i] = pass.gradient(op.output)[row][i] * rate * std::exp(rate * pass.input(op, 0)[row][i]);
          }
        },
};

}  // namespace kinglet::graph::ops
