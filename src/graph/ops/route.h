// A mixture of experts' sigmoid router. From a logit for each expert, it chooses the Op::sizes[0] with the
// highest sigmoid plus Op::bias. Their outputs are the sigmoids, normalized to a sum of 1 if sizes[1] is set,
// times Op::constant. The other outputs are 0.
#pragma once

#include <algorithm>
#include <cmath>

#include "graph/pass.h"

namespace kinglet::graph::ops {

constexpr int kMaxExperts = 512;

// Writes the chosen experts' sigmoids, and 0 for the others. Returns what divides them.
inline float choose_experts(const Pass& pass, const Op& op, int row, float* chosen) {
  float sigmoids[kMaxExperts];
  float scores[kMaxExperts];
  pass.floats().sigmoid(pass.input(op, 0)[row], op.width, sigmoids);
  for (int expert = 0; expert < op.width; ++expert)
    scores[expert] = sigmoids[expert] + (op.bias == kNone ? 0 : pass.weights[op.bias].vector[expert]);
  std::fill_n(chosen, op.width, 0.0F);
  float total = 1e-6F;  // as in transformers
  for (int rank = 0; rank < op.sizes[0]; ++rank) {
    const auto best = std::max_element(scores, scores + op.width) - scores;
    scores[best] = -INFINITY;
    total += chosen[best] = sigmoids[best];
  }
  return op.sizes[1] != 0 ? total : 1;
}

inline constexpr OpType kRoute = {
    .name = "route",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int experts = elementwise_shape(graph, op);
          const bool fits = op.bias == kNone || graph.weights[op.bias].columns == experts;
          return fits && op.sizes[0] > 0 && op.sizes[0] <= experts && experts <= kMaxExperts ? experts : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          float* const out = pass.output(op)[row];
          const float factor = op.constant / choose_experts(pass, op, row, out);
          for (int expert = 0; expert < op.width; ++expert) out[expert] *= factor;
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          const float* const gradient = pass.gradient(op.output)[row];
          const float total = choose_experts(pass, op, row, out);
          const float mean =
              op.sizes[1] != 0 ? tensor::dot(pass.floats(), gradient, out, op.width) / total : 0;
          for (int expert = 0; expert < op.width; ++expert)
            out[expert] *= (1 - out[expert]) * op.constant / total * (gradient[expert] - mean);
        },
};

}  // namespace kinglet::graph::ops
