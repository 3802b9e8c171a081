// A graph's sizes, for reading its weights or an adapter's from a GGUF file.
#pragma once

#include "format/gguf/head_layout.h"
#include "graph/graph.h"

namespace kinglet::models {

inline format::gguf::HeadLayout head_layout(const graph::Graph& graph) {
  const graph::RecurrentShape delta = graph.delta_net();
  return {graph.layer_count(), graph.head_size(), delta.key_heads, delta.heads, delta.value_size};
}

}  // namespace kinglet::models
