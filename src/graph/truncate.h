// A model cut short: its first few layers, and then its last norm and its head.
#pragma once

#include "graph/graph.h"

namespace kinglet::graph {

// A cache needs one layer that attends to the whole context.
int min_truncated_layers(const Graph& graph);

// Its weights keep their ids. `layers` is from min_truncated_layers() to all.
Graph truncated_graph(const Graph& graph, int layers);

}  // namespace kinglet::graph
