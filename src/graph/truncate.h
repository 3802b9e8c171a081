// Truncates a graph to its first few layers, followed by its final norm and LM head.
#pragma once

#include "graph/graph.h"

namespace kinglet::graph {

// The KV cache needs at least one full-attention layer.
int min_truncated_layers(const Graph& graph);

// Weights keep their ids. `layers` ranges from min_truncated_layers() to the layer count.
Graph truncated_graph(const Graph& graph, int layers);

}  // namespace kinglet::graph
