// A graph's sizes, for reading its weights or an adapter's from a GGUF file.
#pragma once

#include "format/gguf/head_layout.h"
#include "graph/graph.h"

namespace kinglet::models {

inline format::gguf::HeadLayout head_layout(const graph::Graph& graph) {
  const graph::RecurrentShape delta = graph.delta_net();
  const auto router = std::ranges::find(graph.weights, graph::WeightRole::kRouter, &graph::WeightSpec::role);
  return {graph.layer_count(), graph.head_size(), delta.key_heads,
          delta.heads,         delta.value_size,  router == graph.weights.end() ? 0 : router->rows};
}

}  // namespace kinglet::models
