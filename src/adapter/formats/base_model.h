// The base model as the adapter readers see it, and PEFT's names for its modules.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "format/checkpoint.h"
#include "graph/graph.h"

namespace kinglet::adapter {

struct BaseModel {
  const graph::Graph& graph;
  std::string checkpoint;  // as in ModelInfo
  // Reads one row of the embedding or the LM head. `is_quantized` says whether such rows were quantized.
  FunctionRef<void(graph::WeightId weight, int row, std::span<float> out)> read_row;
  bool is_quantized = false;
};

// Called with an adapter's size in bytes before it is read. It may refuse by throwing.
using Reserve = FunctionRef<void(std::uint64_t bytes)>;

struct Module {
  std::string name;  // "model.layers.0.self_attn.q_proj". The head is "lm_head", even if it is tied.
  graph::WeightId weight = graph::kNone;
  int layer = graph::kNone;
};

// The linear layers, sorted by WeightId.
std::vector<Module> linear_modules(const graph::Graph& graph, format::TextModelNames names = {});
// Whether a tensor, under any prefix, belongs to one of Graph::unused_modules, and so changes nothing.
bool is_of_unused_module(const graph::Graph& graph, std::string_view tensor);
Module embedding_module(const graph::Graph& graph, format::TextModelNames names = {});
Module head_module(const graph::Graph& graph, format::TextModelNames names = {});
// For the weight of a linear layer.
std::string module_name(const graph::Graph& graph, graph::WeightId weight, format::TextModelNames names = {});

}  // namespace kinglet::adapter
