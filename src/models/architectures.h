// A config in, a graph out. A new architecture is one short file, and a row in architectures.cpp.
#pragma once

#include "graph/graph.h"
#include "models/config.h"

namespace kinglet::models {

// Refuses, by name, an unknown architecture and any setting that would change the result.
graph::Graph build_graph(const Config& config);

graph::Graph build_llama(const Config& config);

}  // namespace kinglet::models
