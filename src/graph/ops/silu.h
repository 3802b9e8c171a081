// The SiLU activation: x * sigmoid(x).
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kSilu = {
    .name = "silu",
    .inputs = 1,
    .shape = elementwise_shape,
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          pass.floats().silu(pass.input(op, 0)[row], op.width, pass.output(op)[row]);
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          pass.floats().silu_gradient(pass.input(op, 0)[row], pass.gradient(op.output)[row], op.width, out);
        },
    .gated = &kernels::FloatKernels::silu_times,
};

}  // namespace kinglet::graph::ops
