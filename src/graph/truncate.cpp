#include "graph/truncate.h"

namespace kinglet::graph {

int min_truncated_layers(const Graph& graph) {
  return static_cast<int>(std::ranges::find_if(graph.layers, &Layer::is_full_attention) -
                          graph.layers.begin()) +
         1;
}

Graph truncated_graph(const Graph& graph, int layers) {
  Graph truncated = graph;
  truncated.layers.resize(layers);
  const ValueId last = truncated.layers.back().output;
  const int dropped = graph.layers.back().output - last;
  truncated.ops.erase(truncated.ops.begin() + last + 1, truncated.ops.begin() + last + 1 + dropped);
  for (auto op = truncated.ops.begin() + last + 1; op != truncated.ops.end(); ++op) {
    op->output -= dropped;
    for (int input = 0; input < op->type->inputs; ++input) op->inputs[input] -= dropped;
  }
  return truncated;
}

}  // namespace kinglet::graph
