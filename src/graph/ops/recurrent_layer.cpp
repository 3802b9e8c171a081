#include "graph/ops/recurrent_layer.h"

#include <algorithm>
#include <cmath>

#include "kernels/prefetch.h"

namespace kinglet::graph::ops {
namespace {

struct HeadPart {
  int first;  // channel
  int count;
  const float* norm_weights;
};

// A head's query, key and value.
std::array<HeadPart, 3> parts_of(const RecurrentLayer& layer, int head) {
  const RecurrentShape& shape = layer.shape;
  const RecurrentLayer::Block block = layer.block(head * shape.blocks_per_head());
  return {{{shape.first_query() + block.key_offset, shape.key_size, layer.query_weights},
           {shape.first_key() + block.key_offset, shape.key_size, layer.key_weights},
           {shape.first_value() + block.first_value, shape.value_size, nullptr}}};
}

}  // namespace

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

void RecurrentLayer::convolve(Past past, int worker, int first, int count, float* out) const {
  const kernels::FloatKernels& floats = pass.floats();
  float* const term = pass.linear.scratch(worker).row();
  out += first;
  floats.multiply(past(0) + first, tap(0) + first, count, out);
  for (int lag = 1; lag < taps; ++lag) {
    const float* const input = past(lag);
    if (input == nullptr) break;
    floats.multiply(input + first, tap(lag) + first, count, term);
    floats.add(out, term, count, out);
  }
  if (op.bias != kNone) floats.add(out, pass.weights[op.bias].vector + first, count, out);
}

void RecurrentLayer::activate_head(Past past, int worker, int head, float* out) const {
  for (const HeadPart& part : parts_of(*this, head)) {
    convolve(past, worker, part.first, part.count, out);
    float* const own = out + part.first;
    pass.floats().silu(own, part.count, own);
    if (shape.is_delta && part.norm_weights != nullptr)
      pass.floats().rms_norm(own, part.norm_weights, epsilon, part.count, own);
  }
}

void RecurrentLayer::prefetch_head(const float* input, int head) const {
  for (const HeadPart& part : parts_of(*this, head)) {
    for (std::size_t offset = 0; offset < part.count * sizeof(float); offset += kernels::kCacheLine)
      kernels::prefetch_far(input + part.first, offset);
  }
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
