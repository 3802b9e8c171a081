// A value times Op::constant.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

inline void scale_row(const Op& op, const float* x, float* out) {
  const float factor = op.constant;
  for (int i = 0; i < op.width; ++i) out[i] = x[i] * factor;
}

inline constexpr OpType kScale = {
    .name = "scale",
    .inputs = 1,
    .shape = elementwise_shape,
    .forward_row = [](const Pass& pass, const Op& op, int row,
                      int /*worker*/) { scale_row(op, pass.input(op, 0)[row], pass.output(op)[row]); },
    .backward_row = [](const Pass& pass, const Op& op, int row, int /*input*/,
                       float* out) { scale_row(op, pass.gradient(op.output)[row], out); },
    .backward_reads_inputs = false,
};

}  // namespace kinglet::graph::ops
