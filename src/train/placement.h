// Which linear layers get LoRA.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace kinglet::train {

// Reads TrainerOptions::placement. The weights come in rising order.
std::vector<graph::WeightId> placed_weights(const graph::Graph& graph, const std::string& placement);
// The same for any way to write one placement: "k_proj,q_proj".
std::string placed_names(const graph::Graph& graph, const std::string& placement);

}  // namespace kinglet::train
