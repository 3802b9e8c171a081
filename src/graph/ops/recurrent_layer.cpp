#include "graph/ops/recurrent_layer.h"

#include <algorithm>
#include <cmath>

namespace kinglet::graph::ops {

RecurrentLayer::RecurrentLayer(const Pass& given, const Op& own)
    : pass(given),
      op(own),
      shape(pass.graph.layers[op.layer].recurrent),
      taps(pass.graph.layers[op.layer].taps),
      epsilon(1e-6F / static_cast<float>(shape.key_size)) {
  // Queries are also divided by the square root of their size, as attention's scores are.
  std::fill_n(query_weights, shape.key_size, 1 / static_cast<float>(shape.key_size));
  std::fill_n(key_weights, shape.key_size, 1 / std::sqrt(static_cast<float>(shape.key_size)));
}

void RecurrentLayer::convolve(Past past, int worker, float* out) const {
  const kernels::FloatKernels& floats = pass.floats();
  float* const term = pass.linear.scratch(worker).row();
  floats.multiply(past(0), tap(0), shape.channels(), out);
  for (int lag = 1; lag < taps && past(lag) != nullptr; ++lag) {
    floats.multiply(past(lag), tap(lag), shape.channels(), term);
    floats.add(out, term, shape.channels(), out);
  }
  if (op.bias != kNone) floats.add(out, pass.weights[op.bias].vector, shape.channels(), out);
}

void RecurrentLayer::activate(const float* convolved, float* out) const {
  pass.floats().silu(convolved, shape.channels(), out);
  for_each_normalized([&](int first, const float* weights) {
    pass.floats().rms_norm(out + first, weights, epsilon, shape.key_size, out + first);
  });
}

RecurrentLayer::Block RecurrentLayer::block(int index) const {
  const int head = index / shape.blocks_per_head();
  const int column = index % shape.blocks_per_head() * kernels::kStateColumns;
  return {head, head * shape.value_size + column, std::min(kernels::kStateColumns, shape.value_size - column),
          head / (shape.heads / shape.key_heads) * shape.key_size};
}

kernels::Recurrence RecurrentLayer::step(const Block& block, const float* activated, float decay, float gain,
                                         float* value, float* out) const {
  std::fill(std::copy_n(activated + shape.first_value() + block.first_value, block.columns, value),
            value + kernels::kStateColumns, 0.0F);
  return {.before = nullptr,
          .after = nullptr,
          .query = activated + shape.first_query() + block.key_offset,
          .key = activated + shape.first_key() + block.key_offset,
          .value = value,
          .out = out,
          .decay = decay,
          .gain = gain,
          .key_size = shape.key_size,
          .is_delta = shape.is_delta};
}

int RecurrentLayer::sequence_end(int first) const {
  int end = first + 1;
  while (end < pass.row_count() && pass.rows[end]->states == pass.rows[first]->states &&
         pass.rows[end]->position == pass.rows[end - 1]->position + 1)
    ++end;
  return end;
}

}  // namespace kinglet::graph::ops
