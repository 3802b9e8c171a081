// Consecutive row-wise ops run together, a row at a time, while the row is in the CPU cache.
#include "train/compute/network.h"

#include <numeric>
#include <ranges>

#include "graph/pass.h"

namespace kinglet::train {
namespace {

using graph::kNone;
using graph::Op;
using graph::OpKind;
using graph::stride_for;

std::vector<graph::Layer> stages_of(const graph::Graph& graph) {
  std::vector<graph::Layer> stages = graph.layers;
  stages.push_back({stages.back().output, graph.ops.back().inputs[0]});
  return stages;
}

bool is_row_wise(const Op& op) {
  return op.kind != OpKind::kLinear && op.kind != OpKind::kAttention && op.kind != OpKind::kConvolution;
}

std::size_t row_bytes(const graph::Graph& graph) {
  return stride_for(Network::max_matrix_dim(graph)) * sizeof(float);
}

}  // namespace

int Network::max_matrix_dim(const graph::Graph& graph) {
  return std::ranges::max(std::span(graph.ops).first(graph.ops.size() - 1), {}, &Op::width).width;
}

// Activations between stages are all kept, and their gradients alternate between two buffers. Everything
// inside a stage uses memory that all stages share.
Network::Offsets Network::plan(const graph::Graph& graph) {
  Offsets offsets;
  offsets.values.resize(graph.ops.size());
  offsets.gradients.resize(graph.ops.size());
  const std::vector<graph::Layer> stages = stages_of(graph);
  const std::size_t stream = stride_for(graph.hidden_size());
  for (std::size_t index = 0; index <= stages.size(); ++index) {
    const ValueId id = index == 0 ? stages.front().input : stages[index - 1].output;
    offsets.gradients[id] = index % 2 * stream;
    offsets.values[id] = (2 + index) * stream;
  }
  for (const graph::Layer& stage : stages) {
    std::size_t next = (3 + stages.size()) * stream;
    for (ValueId id = stage.input + 1; id < stage.output; ++id) {
      offsets.values[id] = next;
      offsets.gradients[id] = next + stride_for(graph.ops[id].width);
      next += 2 * stride_for(graph.ops[id].width);
    }
    offsets.total = std::max(offsets.total, next);
  }
  return offsets;
}

Network::Network(const ComputeContext& compute, QuantizedLinear& linear)
    : compute_(compute),
      linear_(linear),
      attention_(compute),
      stages_(stages_of(compute.graph)),
      offsets_(plan(compute.graph)),
      last_readers_(compute.graph.ops.size(), kNone),
      floats_(offsets_.total * compute.capacity * sizeof(float)),
      angles_(2 * graph::angles_per_row(compute.graph) * compute.capacity),
      positions_(compute.capacity) {
  const graph::Graph& graph = compute.graph;
  for (const Op& reader : graph.ops) {
    for (const ValueId input : reader.inputs) {
      if (input != kNone) last_readers_[input] = reader.output;
    }
  }
  for (int worker = 0; worker < compute.workers.count(); ++worker) scratch_.emplace_back(row_bytes(graph));
  const std::size_t count = graph::angles_per_row(graph);
  for (int position = 0; position < compute.capacity; ++position) {
    graph::write_angles(graph, position, angles_.data() + 2 * position * count);
    graph::write_angles(graph, -position, angles_.data() + (2 * position + 1) * count);
  }
}

std::size_t Network::value_bytes(const ComputeContext& compute) {
  const std::size_t floats = plan(compute.graph).total + 2 * graph::angles_per_row(compute.graph) + 1;
  return floats * compute.capacity * sizeof(float);
}

std::size_t Network::bytes(const ComputeContext& compute) {
  return value_bytes(compute) + Attention::bytes(compute) +
         compute.workers.count() * row_bytes(compute.graph);
}

Rows Network::at(std::size_t offset, ValueId id) const {
  return {floats_.as<float>() + offset * compute_.capacity, stride_for(op(id).width)};
}

Convolution Network::convolution(ValueId id) const {
  return {compute_, op(id), std::span(positions_).first(batch_->rows()), value(op(id).inputs[0])};
}

bool Network::is_adapted(ValueId id) const {
  return op(id).kind == OpKind::kLinear && trainable_ != nullptr && trainable_->adapts(op(id).weight);
}

void Network::begin(const Batch& batch, Trainable* trainable) {
  batch_ = &batch;
  trainable_ = trainable;
  for (const Span& span : batch.spans)
    std::iota(positions_.begin() + span.first, positions_.begin() + span.first + span.count, 0);
}

void Network::forward(const Batch& batch, Trainable* trainable, FunctionRef<void()> on_layer) {
  begin(batch, trainable);
  embed();
  for (const graph::Layer& stage : stages_) {
    forward_stage(stage, stage.input + 1, stage.output);
    on_layer();
  }
}

void Network::run_ops(const Batch& batch, ValueId first, ValueId end) {
  begin(batch, nullptr);
  if (first == 0) embed();
  for (const graph::Layer& stage : stages_)
    forward_stage(stage, std::max(first, stage.input + 1), std::min(end - 1, stage.output));
}

void Network::embed() {
  compute_.for_each_row(batch_->rows(), [&](int row, int worker) {
    const Token token = batch_->tokens[row];
    if (token == kNoToken) {
      std::copy_n(trainable_->virtual_input(positions_[row]), op(0).width, value(0)[row]);
    } else {
      compute_.weights[op(0).weight].read_input(compute_.path, token, scratch_[worker].as<std::int8_t>(),
                                                value(0)[row]);
      compute_.graph.scale_embedding(value(0)[row]);
    }
  });
}

void Network::forward_stage(const graph::Layer& stage, ValueId first, ValueId last) {
  const int rows = batch_->rows();
  while (first <= last) {
    ValueId next = first;
    while (next <= last && is_row_wise(op(next))) ++next;
    const bool before_linear = next <= last && op(next).kind == OpKind::kLinear;
    if (before_linear) linear_.begin_forward(matrix(next), rows);
    compute_.for_each_row(rows, [&](int row, int worker) {
      for (ValueId id = first; id < next; ++id) forward_row(op(id), row);
      if (before_linear) linear_.set(row, value(op(next).inputs[0])[row], worker);
    });
    if (next > last) return;
    if (before_linear) {
      first = forward_linears(next, last);
    } else if (op(next).kind == OpKind::kConvolution) {
      convolution(next).forward(value(next));
      first = next + 1;
    } else {
      const auto [queries, keys, values] = op(next).inputs;
      attention_.forward(stage.attention, batch_->spans, {value(queries), value(keys), value(values)},
                         value(next));
      first = next + 1;
    }
  }
}

// Runs the consecutive linear ops that share an input, so it is quantized once. Returns the next op.
graph::ValueId Network::forward_linears(ValueId first, ValueId last) {
  const ValueId input = op(first).inputs[0];
  std::array<QuantizedLinear::Output, tensor::Tiling::kMaxMatrices> outputs;
  ValueId next = first;
  for (QuantizedLinear::Output& output : outputs) {
    if (next > last || op(next).kind != OpKind::kLinear || op(next).inputs[0] != input) break;
    const graph::WeightId bias = op(next).bias;
    output = {matrix(next), bias == kNone ? nullptr : compute_.weights[bias].vector, value(next)};
    ++next;
  }
  linear_.forward(std::span(outputs).first(next - first));
  for (ValueId id = first; id < next; ++id) {
    if (is_adapted(id)) trainable_->forward(op(id).weight, batch_->rows(), value(input), value(id));
  }
  return next;
}

void Network::forward_row(const Op& op, int row) const {
  const kernels::FloatKernels& floats = compute_.floats();
  const float* const x = value(op.inputs[0])[row];
  float* const out = value(op.output)[row];
  switch (op.kind) {
    case OpKind::kRmsNorm:
      for (int first = 0, size = compute_.graph.weights[op.weight].columns; first < op.width; first += size)
        floats.rms_norm(x + first, compute_.weights[op.weight].vector, op.epsilon, size, out + first);
      return;
    case OpKind::kRope:
      return apply_rope(op, row, false, x, out);
    case OpKind::kSilu:
      return floats.silu(x, op.width, out);
    case OpKind::kGelu:
      return floats.gelu(x, op.width, out);
    case OpKind::kMultiply:
      return floats.multiply(x, value(op.inputs[1])[row], op.width, out);
    case OpKind::kAdd:
      return floats.add(x, value(op.inputs[1])[row], op.width, out);
    case OpKind::kEmbed:
    case OpKind::kLinear:
    case OpKind::kAttention:
    case OpKind::kConvolution:
      return;
  }
}

void Network::apply_rope(const Op& op, int row, bool inverse, const float* x, float* out) const {
  const graph::Graph& graph = compute_.graph;
  const float* const cosines =
      &angles_[(2 * positions_[row] + (inverse ? 1 : 0)) * graph::angles_per_row(graph) +
               graph::angles_offset(graph, op.rope)];
  const auto half = static_cast<int>(graph.ropes[op.rope].size());
  for (int head = 0; head < op.width; head += 2 * half)
    compute_.floats().rope(x + head, cosines, cosines + half, half, out + head);
}

void Network::backward(const Batch& batch, Trainable& trainable, FunctionRef<void()> on_layer) {
  batch_ = &batch;
  trainable_ = &trainable;
  for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) {
    forward_stage(*stage, stage->input + 1, last_value_needed(*stage));
    backward_stage(*stage);
    on_layer();
  }
  for (int row = 0; row < batch.rows(); ++row) {
    if (batch.tokens[row] == kNoToken) trainable.add_virtual_gradient(positions_[row], gradient(0)[row]);
  }
}

// The last activation that backward must recompute. An add or a frozen linear op does not need its input.
graph::ValueId Network::last_value_needed(const graph::Layer& stage) const {
  ValueId last = stage.input;
  for (ValueId id = stage.input + 1; id <= stage.output; ++id) {
    if (is_adapted(id) || (op(id).kind != OpKind::kAdd && op(id).kind != OpKind::kLinear))
      last = std::max(last, std::ranges::max(op(id).inputs));
  }
  return last;
}

void Network::backward_stage(const graph::Layer& stage) {
  const int rows = batch_->rows();
  for (ValueId last = stage.output; last > stage.input;) {
    ValueId next = last;
    while (next > stage.input && is_row_wise(op(next))) --next;
    const bool before_linear = next > stage.input && op(next).kind == OpKind::kLinear;
    if (before_linear) linear_.begin_backward(matrix(next), rows);
    compute_.for_each_row(rows, [&](int row, int worker) {
      for (ValueId id = last; id > next; --id) backward_row(op(id), row, worker);
      if (before_linear) linear_.set(row, gradient(next)[row], worker);
    });
    if (next == stage.input) return;
    const auto [input, keys, values] = op(next).inputs;
    if (before_linear) {
      linear_.backward(matrix(next), gradient(input), has_gradient(input, next));
      if (is_adapted(next))
        trainable_->backward(op(next).weight, rows, value(input), gradient(next), gradient(input));
    } else if (op(next).kind == OpKind::kConvolution) {
      convolution(next).backward(gradient(next), gradient(input));
    } else {
      // Nothing else reads attention's inputs.
      attention_.backward(stage.attention, batch_->spans, {value(input), value(keys), value(values)},
                          gradient(next), {gradient(input), gradient(keys), gradient(values)});
    }
    last = next - 1;
  }
}

void Network::backward_row(const Op& op, int row, int worker) const {
  const kernels::FloatKernels& floats = compute_.floats();
  const float* const grad = gradient(op.output)[row];
  for (int side = 0; side < 2 && op.inputs[side] != kNone; ++side) {
    const ValueId input = op.inputs[side];
    const float* const x = value(input)[row];
    float* const total = gradient(input)[row];
    float* const out = has_gradient(input, op.output) ? scratch(worker) : total;
    switch (op.kind) {
      case OpKind::kRmsNorm:
        for (int first = 0, size = compute_.graph.weights[op.weight].columns; first < op.width; first += size)
          floats.rms_norm_gradient(x + first, compute_.weights[op.weight].vector, grad + first, op.epsilon,
                                   size, out + first);
        break;
      case OpKind::kRope:
        apply_rope(op, row, true, grad, out);
        break;
      case OpKind::kSilu:
        floats.silu_gradient(x, grad, op.width, out);
        break;
      case OpKind::kGelu:
        floats.gelu_gradient(x, grad, op.width, out);
        break;
      case OpKind::kMultiply:
        floats.multiply(grad, value(op.inputs[1 - side])[row], op.width, out);
        break;
      case OpKind::kAdd:
        std::copy_n(grad, op.width, out);
        break;
      case OpKind::kEmbed:
      case OpKind::kLinear:
      case OpKind::kAttention:
      case OpKind::kConvolution:
        break;
    }
    if (out != total) floats.add(total, out, op.width, total);
  }
}

}  // namespace kinglet::train
