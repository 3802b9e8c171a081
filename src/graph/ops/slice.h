// Part of a fused projection's output: from each chunk of Op::sizes[0] channels, sizes[2] from sizes[1] on.
#pragma once

#include <algorithm>

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kSlice = {
    .name = "slice",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const auto [chunk, first, count] = op.sizes;
          const int width = graph.ops[op.inputs[0]].width;
          return chunk > 0 && width % chunk == 0 && first >= 0 && first + count <= chunk
                     ? width / chunk * count
                     : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          const auto [chunk, first, count] = op.sizes;
          for (int index = 0; index < op.width / count; ++index)
            std::copy_n(pass.input(op, 0)[row] + index * chunk + first, count,
                        pass.output(op)[row] + index * count);
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          const auto [chunk, first, count] = op.sizes;
          std::fill_n(out, op.width / count * chunk, 0.0F);
          for (int index = 0; index < op.width / count; ++index)
            std::copy_n(pass.gradient(op.output)[row] + index * count, count, out + index * chunk + first);
        },
    .backward_reads_inputs = false,
};

}  // namespace kinglet::graph::ops
