// Two values end to end. Only imported drafters have it, and they are not trained, so it has no backward
// pass.
#pragma once

#include <algorithm>

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kConcatenate = {
    .name = "concatenate",
    .inputs = 2,
    .shape = [](const Graph& graph,
                const Op& op) { return graph.ops[op.inputs[0]].width + graph.ops[op.inputs[1]].width; },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          float* out = pass.output(op)[row];
          for (int index = 0; index < 2; ++index)
            out = std::copy_n(pass.input(op, index)[row], pass.graph.ops[op.inputs[index]].width, out);
        },
};

}  // namespace kinglet::graph::ops
