#include "graph/truncate.h"

namespace kinglet::graph {

int min_truncated_layers(const Graph& graph) {
  return static_cast<int>(std::ranges::find_if(graph.layers, &Layer::keeps_all) - graph.layers.begin()) + 1;
}

Graph truncated_graph(const Graph& graph, int layers) {
  Graph front = graph;
  front.layers.resize(layers);
  const ValueId last = front.layers.back().output;
  const int dropped = graph.layers.back().output - last;
  front.ops.erase(front.ops.begin() + last + 1, front.ops.begin() + last + 1 + dropped);
  for (auto op = front.ops.begin() + last + 1; op != front.ops.end(); ++op) {
    op->output -= dropped;
    op->inputs[0] -= dropped;
  }
  return front;
}

}  // namespace kinglet::graph
