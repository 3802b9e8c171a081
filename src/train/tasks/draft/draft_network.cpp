#include "train/tasks/draft/draft_network.h"

namespace kinglet::train {
namespace {

void apply_dropout(float* x, int count, float rate, std::uint64_t seed) {
  if (rate == 0) return;
  const auto threshold = static_cast<std::uint64_t>(rate * 256);
  const float gain = 256 / static_cast<float>(256 - threshold);
  for (int i = 0; i < count; ++i) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    x[i] *= gain * static_cast<float>(seed >> 56 >= threshold);
  }
}

}  // namespace

DraftNetwork::DraftNetwork(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
                           const ReplyDataset& replies, int capacity)
    : gemm_(gemm),
      shape_(shape),
      statistics_(statistics),
      replies_(replies),
      graph_(shape),
      executor_(
          gemm.compute().path, graph_.graph, gemm.compute().workers,
          {capacity, graph::any_floats(gemm.compute().weights), graph::Mode::kTraining, shape.outputs()}),
      rows_(capacity) {
  for (const auto& [name, rows, columns] : shape.matrices())
    packed_.push_back(gemm.make_operand(rows, columns));
}

void DraftNetwork::set_weights(const Parameters& weights) {
  std::vector<tensor::Matrix> matrices;
  for (std::size_t part = 0; part < packed_.size(); ++part) {
    gemm_.pack(weights.matrices[part], packed_[part]);
    matrices.push_back(packed_[part].matrix());
  }
  weights_ = graph_.bind(matrices, weights.bias.data());
}

graph::Request DraftNetwork::request_for(Span rows) const {
  return {.rows = std::span(rows_).subspan(rows.first, rows.count),
          .threads = gemm_.compute().threads,
          .first_row = rows.first};
}

speculative::Slots DraftNetwork::slots_for(const DraftBatch& batch,
                                           const DraftBatch::DraftToken& draft) const {
  return {slots().value[batch.starts[draft.exchange]], slots().value.stride, draft.slots()};
}

// The state that a draft token starts from, as row 0: the target's at step 0, and otherwise its parent's.
Activation DraftNetwork::previous_state(const DraftBatch& batch, int draft) const {
  const DraftBatch::DraftToken& token = batch.drafts[draft];
  const Activation source = activation(token.step == 0 ? graph_.memory : graph_.next_state);
  const int row = token.step == 0 ? batch.starts[token.exchange] + token.position - 1 : token.parent;
  return {source.value.from(row, 0), source.grad.from(row, 0)};
}

void DraftNetwork::read_inputs(const DraftBatch& batch, float dropout, std::uint64_t seed) {
  const auto read = [&](const RecordedReply& exchange, int token, int input, int row, float* out) {
    replies_.read_state(exchange, token, input < shape_.taps() ? shape_.depths[input] : shape_.shared_layers,
                        out);
    statistics_.standardizer(input).apply(gemm_.compute().path, shape_.hidden, out);
    apply_dropout(out, shape_.hidden, dropout, (seed + row * 16 + input) * 0x9E3779B97F4A7C15U);
  };
  gemm_.compute().for_each_row(batch.tokens(), [&](int row, int) {
    const auto exchange = std::ranges::upper_bound(batch.starts, row) - batch.starts.begin() - 1;
    for (int tap = 0; tap < shape_.taps(); ++tap)
      read(batch.exchanges[exchange], row - batch.starts[exchange], tap, row,
           executor_.value(graph_.taps)[row] + tap * shape_.hidden);
  });
  gemm_.compute().for_each_row(batch.size(), [&](int row, int) {
    const DraftBatch::DraftToken& draft = batch.drafts[row];
    read(batch.exchanges[draft.exchange], draft.position, shape_.taps(), row,
         executor_.value(graph_.token)[row]);
  });
}

void DraftNetwork::forward(const DraftBatch& batch, float dropout, std::uint64_t seed) {
  read_inputs(batch, dropout, seed);
  states_.clear();
  for (const int start : batch.starts)
    states_.push_back(speculative::slot_states(slots().value.from(start, 0), slots().grad.from(start, 0)));
  for (int row = 0; row < batch.size(); ++row)
    rows_[row] = {.position = batch.drafts[row].slots(), .states = &states_[batch.drafts[row].exchange]};

  executor_.run_ops(weights_, request_for({0, batch.tokens()}), graph_.state + 1, graph_.slots + 1);
  for (const Span step : batch.steps) {
    if (step.count == 0) break;
    for (int row = step.first; row < step.first + step.count; ++row)
      std::copy_n(previous_state(batch, row).value[0], shape_.width, executor_.value(graph_.state)[row]);
    executor_.run_ops(weights_, request_for(step), graph_.slots + 1, graph_.outputs + 1);
  }
}

// Each range's first linear op reads an input, which needs no gradient, so backward stops short of it.
void DraftNetwork::backward(const DraftBatch& batch, const Parameters& gradient) {
  const graph::Request tokens = request_for({0, batch.tokens()});
  executor_.backward_ops(weights_, request_for({0, batch.size()}), graph_.outputs, graph_.outputs + 1);
  for (int index = kMaxChainLength - 1; index >= 0; --index) {
    const Span step = batch.steps[index];
    if (step.count > 0) executor_.backward_ops(weights_, request_for(step), graph_.slots + 2, graph_.outputs);
    if (index == 0) executor_.backward_ops(weights_, tokens, graph_.slots, graph_.slots + 1);
    for (int row = step.first; row < step.first + step.count; ++row) {
      float* const total = previous_state(batch, row).grad[0];
      gemm_.floats().add(total, executor_.gradient(graph_.state)[row], shape_.width, total);
    }
  }
  executor_.backward_ops(weights_, tokens, graph_.memory, graph_.memory + 1);

  for (const graph::Op& op : graph_.graph.ops) {
    if (!op.is(graph::ops::kLinear)) continue;
    const MatrixView& out = gradient.matrices[op.weight];
    const int rows = op.output <= graph_.slots ? batch.tokens() : batch.size();
    gemm_.multiply(MatrixView{executor_.gradient(op.output), rows, out.rows}.transposed(),
                   MatrixView{executor_.value(op.inputs[0]), rows, out.columns}.transposed(), out.data);
  }
  std::ranges::fill(gradient.bias, 0.0F);
  gemm_.floats().add_weighted(gemm_.ones(), {outputs().grad.data, false, outputs().grad.stride, batch.size()},
                              shape_.outputs(), gradient.bias.data());
}

}  // namespace kinglet::train
