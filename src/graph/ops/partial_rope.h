// Prepares heads of Op::sizes[0] channels, of which RoPE rotates only the first sizes[1], for the ordinary
// RoPE op and KV cache, which pair each channel with the one half a head later. It moves the second half of
// the rotated channels there, and the other pairs get a frequency of 0. Queries and keys move alike, so
// scores are unchanged. It also multiplies the rotated channels by Op::constant, the attention factor of YaRN
// and LongRoPE.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph::ops {

// Calls body(from, to, count, factor) for each run of channels that move together.
template <class Body>
void for_each_rope_run(const Op& op, const Body& body) {
  const int half = op.sizes[0] / 2;
  const int rotated = op.sizes[1] / 2;
  for (int head = 0; head < op.width; head += 2 * half) {
    body(head, head, rotated, op.constant);
    body(head + rotated, head + half, rotated, op.constant);
    body(head + 2 * rotated, head + rotated, half - rotated, 1.0F);
    body(head + half + rotated, head + half + rotated, half - rotated, 1.0F);
  }
}

inline constexpr OpType kPartialRope = {
    .name = "partial_rope",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int width = elementwise_shape(graph, op);
          const bool is_even = op.sizes[0] % 2 == 0 && op.sizes[1] % 2 == 0;
          return op.sizes[0] > 0 && width % op.sizes[0] == 0 && op.sizes[1] <= op.sizes[0] && is_even ? width
                                                                                                      : 0;
        },
    .forward_row =
        [](const Pass& pass, const Op& op, int row, int /*worker*/) {
          const float* const x = pass.input(op, 0)[row];
          float* const out = pass.output(op)[row];
          for_each_rope_run(op, [&](int from, int to, int count, float factor) {
            for (int i = 0; i < count; ++i) out[to + i] = x[from + i] * factor;
          });
        },
    .backward_row =
        [](const Pass& pass, const Op& op, int row, int /*input*/, float* out) {
          const float* const gradient = pass.gradient(op.output)[row];
          for_each_rope_run(op, [&](int from, int to, int count, float factor) {
            for (int i = 0; i < count; ++i) out[from + i] = gradient[to + i] * factor;
          });
        },
    .backward_reads_inputs = false,
};

}  // namespace kinglet::graph::ops
