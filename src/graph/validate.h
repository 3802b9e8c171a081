// The graph validator: checks what the planner, the executor, the KV cache and the quantizer assume.
#pragma once

#include <string_view>

#include "graph/graph.h"

namespace kinglet::graph {

// Throws a Failure that names the op or layer, and the rule that it breaks.
void validate(const Graph& graph);

[[noreturn]] void refuse_op(const Op& op, std::string_view problem);

}  // namespace kinglet::graph
