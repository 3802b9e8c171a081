// The element-wise sum of two values.
#pragma once

#include <algorithm>

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline constexpr OpType kAdd = {
    .name = "add",
    .inputs = 2,
    .shape = elementwise_shape,
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          pass.floats().add(pass.input(op, 0)[row], pass.input(op, 1)[row], op.width, pass.output(op)[row]);
        },
    .backward_row = [](const Pass& pass, const Op& op, int row, int /*input*/,
                       float* out) { std::copy_n(pass.gradient(op.output)[row], op.width, out); },
    .backward_reads_inputs = false,
};

}  // namespace kinglet::graph::ops
