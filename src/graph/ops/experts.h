// The weights of a mixture of experts. Each expert is a SwiGLU MLP.
#pragma once

#include "graph/graph.h"

namespace kinglet::graph::ops {

struct ExpertWeights {
  static constexpr int kCount = 3;

  ExpertWeights(const Op& op, int expert) : gate(op.weight + kCount * expert), up(gate + 1), down(gate + 2) {}

  WeightId gate;  // the leader of `up`
  WeightId up;
  WeightId down;
};

// Of an expert's two leaders, whether this one reads the op's own input.
inline bool is_expert_gate(const Graph& graph, WeightId leader) {
  return graph.weights[leader + 1].leader == leader;
}

inline int expert_count(const Op& op) { return op.weight_count / ExpertWeights::kCount; }

}  // namespace kinglet::graph::ops
