// The draft head as a graph, for inference and training alike. Its ops run in two ranges: the first once for
// each token that the target model has run, and the second once for each draft token.
#pragma once

#include <span>

#include "graph/modules.h"
#include "speculative/trained/shape.h"

namespace kinglet::speculative {

struct DraftGraph {
  explicit DraftGraph(const Shape& shape);

  // `matrices` are by Part, which is also their WeightId. The result borrows from them and from this.
  graph::Weights bind(std::span<const tensor::Matrix> matrices, const float* bias) const;

  graph::Graph graph;
  std::vector<float> ones;  // the norms' weight

  // The first range, from `taps` to `slots`.
  graph::ValueId taps;    // input: the token's tapped hidden states, standardized
  graph::ValueId memory;  // the draft's hidden state for it, from which a chain of draft tokens can start
  graph::ValueId slots;
  // The second range, from after `slots` to `outputs`.
  graph::ValueId token;       // input: the shared layers' output for the last token, standardized
  graph::ValueId state;       // input: the previous token's `memory`, or its `next_state` if it was drafted
  graph::ValueId next_state;  //
  graph::ValueId outputs;     // see Shape::outputs()
};

}  // namespace kinglet::speculative
