// The logistic function, for gates.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kSigmoid = {
    .name = "sigmoid",
    .inputs = 1,
    .shape = elementwise_shape,
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          pass.floats().sigmoid(pass.input(op, 0)[row], op.width, pass.output(op)[row]);
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          const float* const gradient = pass.gradient(op.output)[row];
          pass.floats().sigmoid(pass.input(op, 0)[row], op.width, out);
          for (int i = 0; i < op.width; ++i) out[i] *= (1 - out[i]) * gradient[i];
        },
};

}  // namespace kinglet::graph::ops
