#include "speculative/trained/draft_graph.h"

#include "graph/builder.h"
#include "graph/ops/add.h"
#include "graph/ops/rms_norm.h"
#include "graph/ops/swiglu.h"
#include "speculative/attention.h"
#include "speculative/hidden_states.h"

namespace kinglet::speculative {

DraftGraph::DraftGraph(const Shape& shape) : ones(shape.width, 1) {
  namespace ops = graph::ops;
  using graph::ValueId;
  graph::Builder builder;
  for (const auto& [name, rows, columns] : shape.matrices()) builder.add_weight({name, rows, columns});
  const graph::WeightId norm_weight = builder.add_weight({.name = "norm", .columns = shape.width});
  const graph::WeightId bias = builder.add_bias("output", shape.outputs(), true);
  const auto linear = [&](int part, ValueId x) { return builder.add(ops::kLinear, {x}, {.weight = part}); };
  const auto norm = [&](ValueId x) {
    return builder.add(ops::kRmsNorm, {x}, {.weight = norm_weight, .constant = kNormEpsilon});
  };

  taps = builder.input(shape.taps() * shape.hidden);
  token = builder.input(shape.hidden);
  state = builder.input(shape.width);
  memory = norm(linear(kMemory, taps));
  slots = linear(kSlot, memory);

  ValueId x = builder.add(ops::kAdd, {state, linear(kToken, token)});
  for (int block = 0; block < shape.blocks; ++block) {
    const ValueId attended = builder.add(kSlotAttention, {linear(part_of(block, kQuery), norm(x))});
    x = builder.add(ops::kAdd, {x, linear(part_of(block, kAttended), attended)});
    const ValueId gated = builder.add(ops::kSwiGlu, {linear(part_of(block, kGateUp), norm(x))});
    x = builder.add(ops::kAdd, {x, linear(part_of(block, kDown), gated)});
  }
  next_state = norm(x);
  outputs = builder.add(ops::kLinear, {next_state}, {.weight = kOutput, .bias = bias});
  graph = builder.finish({memory, slots, next_state, outputs});
}

graph::Weights DraftGraph::bind(std::span<const tensor::Matrix> matrices, const float* bias) const {
  graph::Weights weights(graph.weights.size());
  for (std::size_t part = 0; part < matrices.size(); ++part) weights[part].matrix = matrices[part];
  weights[matrices.size()].vector = ones.data();
  weights.back().vector = bias;
  return weights;
}

}  // namespace kinglet::speculative
