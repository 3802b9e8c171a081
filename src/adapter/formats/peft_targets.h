// Which linear layers a LoRA config adapts, and with what rank and scaling, by PEFT's rules.
#pragma once

#include <vector>

#include "adapter/formats/base_model.h"
#include "adapter/formats/peft_config.h"

namespace kinglet::adapter {

struct Target {
  Module module;
  int rank = 0;
  double scaling = 0;
};

// Sorted by WeightId. Refuses a config that adapts the embedding, or nothing at all.
std::vector<Target> find_targets(const PeftConfig& config, const graph::Graph& graph);

}  // namespace kinglet::adapter
