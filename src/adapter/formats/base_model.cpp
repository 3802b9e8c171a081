#include "adapter/formats/base_model.h"

#include <algorithm>

namespace kinglet::adapter {
namespace {

std::string module_of(const graph::WeightSpec& weight) {
  return weight.name.substr(0, weight.name.rfind('.'));
}

}  // namespace

std::vector<Module> linear_modules(const graph::Graph& graph) {
  std::vector<Module> modules = {head_module(graph)};
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    for (graph::ValueId id = graph.layers[layer].input + 1; id <= graph.layers[layer].output; ++id) {
      const graph::Op& op = graph.ops[id];
      if (op.is(graph::ops::kLinear)) modules.push_back({module_name(graph, op.weight), op.weight, layer});
    }
  }
  std::ranges::sort(modules, {}, &Module::weight);
  return modules;
}

Module embedding_module(const graph::Graph& graph) {
  return {module_of(graph.weights[graph.embedding()]), graph.embedding()};
}

Module head_module(const graph::Graph& graph) { return {module_name(graph, graph.head()), graph.head()}; }

std::string module_name(const graph::Graph& graph, graph::WeightId weight) {
  return weight == graph.head() ? "lm_head" : module_of(graph.weights[weight]);
}

}  // namespace kinglet::adapter
