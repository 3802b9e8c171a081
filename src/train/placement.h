// Parses the LoRA placement: which linear layers are adapted, like PEFT's target_modules.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace kinglet::train {

// The weights that TrainerOptions::placement selects, in ascending order.
std::vector<graph::WeightId> lora_targets(const graph::Graph& graph, const std::string& placement);
// One canonical form for all ways to write the same placement: "k_proj,q_proj".
std::string canonical_placement(const graph::Graph& graph, const std::string& placement);

}  // namespace kinglet::train
