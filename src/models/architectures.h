// A config in, a graph out. A new architecture is one short file, and a row in architectures.cpp.
#pragma once

#include "graph/graph.h"
#include "models/config.h"

namespace kinglet::models {

// Refuses, by name, an unknown architecture and any setting that would change the result.
graph::Graph build_graph(const Config& config);

graph::Graph build_llama(const Config& config);
graph::Graph build_qwen2(const Config& given);
graph::Graph build_qwen3(const Config& given);
graph::Graph build_gemma3(const Config& given);
graph::Graph build_smollm3(const Config& given);
graph::Graph build_lfm2(const Config& given);

}  // namespace kinglet::models
