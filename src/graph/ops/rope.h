// The rotary position embedding (RoPE) of each head, with the frequencies Graph::ropes[Op::rope].
#pragma once

#include <algorithm>
#include <functional>

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kRope = {
    .name = "rope",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int width = elementwise_shape(graph, op);
          return op.rope != kNone && width % (2 * std::ssize(graph.ropes[op.rope])) == 0 ? width : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          const auto half = static_cast<int>(pass.graph.ropes[op.rope].size());
          for (int first = 0; first < op.width; first += 2 * half)
            pass.apply_rope(op.rope, row, pass.input(op, 0)[row] + first, pass.output(op)[row] + first);
        },
    // The transpose of a rotation is the rotation by the opposite angle.
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          const auto half = static_cast<int>(pass.graph.ropes[op.rope].size());
          const float* const cosines = pass.angles_of(row) + angles_offset(pass.graph, op.rope);
          float minus_sines[kernels::kMaxChannels / 2];
          std::transform(cosines + half, cosines + 2 * half, minus_sines, std::negate());
          for (int first = 0; first < op.width; first += 2 * half)
            pass.floats().rope(pass.gradient(op.output)[row] + first, cosines, minus_sines, half,
                               out + first);
        },
    .backward_reads_inputs = false,
};

}  // namespace kinglet::graph::ops
