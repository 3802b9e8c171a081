#include "adapter/formats/base_model.h"

#include <algorithm>

#include "base/small_sort.h"

namespace kinglet::adapter {
namespace {

std::string module_of(const graph::WeightSpec& weight, format::TextModelNames names) {
  const std::string name = weight.name.substr(0, weight.name.rfind('.'));
  return names.model + name.substr(name.find('.') + 1);
}

}  // namespace

std::vector<Module> linear_modules(const graph::Graph& graph, format::TextModelNames names) {
  std::vector<Module> modules = {head_module(graph, names)};
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    for (graph::ValueId id = graph.layers[layer].input + 1; id <= graph.layers[layer].output; ++id) {
      const graph::Op& op = graph.ops[id];
      // In transformers, a router is not a linear module.
      if (op.is(graph::ops::kLinear) && graph.weights[op.weight].role != graph::WeightRole::kRouter)
        modules.push_back({module_name(graph, op.weight, names), op.weight, layer});
    }
  }
  heap_sort(modules, &Module::weight);
  return modules;
}

bool is_of_unused_module(const graph::Graph& graph, std::string_view tensor) {
  return std::ranges::any_of(graph.unused_modules, [&](const std::string& module) {
    return tensor.find(module.substr(module.find('.')) + '.') != std::string_view::npos;
  });
}

Module embedding_module(const graph::Graph& graph, format::TextModelNames names) {
  return {module_of(graph.weights[graph.embedding()], names), graph.embedding()};
}

Module head_module(const graph::Graph& graph, format::TextModelNames names) {
  return {module_name(graph, graph.head(), names), graph.head()};
}

std::string module_name(const graph::Graph& graph, graph::WeightId weight, format::TextModelNames names) {
  return weight == graph.head() ? names.head : module_of(graph.weights[weight], names);
}

}  // namespace kinglet::adapter
