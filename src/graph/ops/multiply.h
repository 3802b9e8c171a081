// The element-wise product of two values.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kMultiply = {
    .name = "multiply",
    .inputs = 2,
    .shape = elementwise_shape,
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          pass.floats().multiply(pass.input(op, 0)[row], pass.input(op, 1)[row], op.width,
                                 pass.output(op)[row]);
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int input, float* out) {
          pass.floats().multiply(pass.gradient(op.output)[row], pass.input(op, 1 - input)[row], op.width,
                                 out);
        },
};

}  // namespace kinglet::graph::ops
