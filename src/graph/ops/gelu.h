// The GELU activation, in its tanh approximation.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kGelu = {
    .name = "gelu",
    .inputs = 1,
    .shape = elementwise_shape,
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          pass.floats().gelu(pass.input(op, 0)[row], op.width, pass.output(op)[row]);
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          pass.floats().gelu_gradient(pass.input(op, 0)[row], pass.gradient(op.output)[row], op.width, out);
        },
    .gated = &kernels::FloatKernels::gelu_times,
};

}  // namespace kinglet::graph::ops
