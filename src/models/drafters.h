// The graphs of the drafters that models' makers ship. Each predicts the token after a given one from that
// token's embedding and the hidden state before it: the target model's LM head input, or its own last output.
#pragma once

#include "graph/graph.h"
#include "models/config.h"

namespace kinglet::models {

struct DrafterGraph {
  // Its inputs, both of the target's hidden size.
  static constexpr graph::ValueId kEmbedding = 0;  // as the target's first layer gets it
  static constexpr graph::ValueId kState = 1;

  graph::Graph graph;
  graph::ValueId head_input = graph::kNone;
  graph::ValueId next_state = graph::kNone;
  graph::WeightId head = graph::kNone;  // its own LM head, which no op reads; kNone: the target's
  // If set, the head's rows form equal clusters, this scores them, and only the best few get logits.
  graph::ValueId cluster_scores = graph::kNone;
  int top_clusters = 0;
};

constexpr int kMaxTopClusters = 256;

// `config` is the config.json beside the drafter's tensors. Fails with ErrorCode::kWrongModel unless the
// drafter fits `target`.
DrafterGraph build_drafter(const Config& config, const graph::Graph& target);

DrafterGraph build_gemma4_assistant(const Config& outer, const graph::Graph& target);
DrafterGraph build_qwen3_5_mtp(const Config& given, const graph::Graph& target);

// Fails with ErrorCode::kWrongModel unless the two sizes are equal.
void require_target_size(std::string_view what, int in_drafter, int in_target);

}  // namespace kinglet::models
