// The token embedding: a row of the weight, times Graph::embedding_scale. Row::input replaces it, for a soft
// prompt or a pass that starts at a later layer.
#include <algorithm>

#include "graph/pass.h"

namespace kinglet::graph::ops {

const OpType kEmbedding = {
    .name = "embedding",
    .inputs = 0,
    .shape = [](const Graph& graph,
                const Op& op) { return op.weight == kNone ? 0 : graph.weights[op.weight].columns; },
    .forward_row =
        [](const Pass& pass, const Op& op, int index, int worker) {
          const Row& row = *pass.rows[index];
          float* const out = pass.output(op)[index];
          if (row.input != nullptr) {
            std::copy_n(row.input, op.width, out);
            return;
          }
          auto* const bytes = static_cast<std::int8_t*>(pass.linear.scratch(worker).kernel_scratch());
          pass.weights[op.weight].read_input(pass.path, row.token, bytes, out);
          pass.graph.scale_embedding(out);
        },
};

}  // namespace kinglet::graph::ops
