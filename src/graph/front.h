// A model cut short: its first few layers, and then its last norm and its head.
#pragma once

#include "graph/graph.h"

namespace kinglet::graph {

// A cache needs one layer that attends to the whole context.
int least_front_layers(const Graph& graph);

// Its weights keep their ids. `layers` is from least_front_layers() to all.
Graph front_of(const Graph& graph, int layers);

}  // namespace kinglet::graph
