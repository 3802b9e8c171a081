// What the readers know of the model that an adapter is for, and what PEFT calls its parts.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "graph/graph.h"

namespace kinglet::adapter {

struct BaseModel {
  const graph::Graph& graph;
  std::string checkpoint;  // as in ModelInfo
  // One row of the embedding or the head, and whether it has been through integers.
  FunctionRef<void(graph::WeightId weight, int row, std::span<float> out)> read_row;
  bool is_rounded = false;
};

// Told how many bytes an adapter will take, before they are read. It may refuse them by throwing.
using Reserve = FunctionRef<void(std::uint64_t bytes)>;

struct Module {
  std::string name;  // "model.layers.0.self_attn.q_proj". The head is "lm_head", even if it is tied.
  graph::WeightId weight = graph::kNone;
  int layer = graph::kNone;
};

// The linear layers, by rising weight.
std::vector<Module> linear_modules(const graph::Graph& graph);
Module embedding_module(const graph::Graph& graph);
Module head_module(const graph::Graph& graph);
// For the weight of a linear layer.
std::string module_name(const graph::Graph& graph, graph::WeightId weight);

}  // namespace kinglet::adapter
