#include "train/tasks/vocabulary/row_deltas.h"

#include <numeric>

namespace kinglet::train {
namespace {

// In logits, for a delta of 1 in every channel of an output row.
constexpr float kOutputScale = 8;

float mean_of(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0F) / static_cast<float>(values.size());
}

}  // namespace

RowDeltas::RowDeltas(const ComputeContext& compute, Token first, vocabulary::TokenRows initial,
                     ChannelStats hidden_stats)
    : compute_(compute),
      first_(first),
      initial_(std::move(initial)),
      hidden_stats_(std::move(hidden_stats)),
      width_(compute.graph.hidden_size()),
      tokens_(initial_.inputs.size() / width_),
      input_scale_(mean_of(ChannelStats::of(compute, compute.graph.embedding()).deviations)),
      output_scale_(kOutputScale / static_cast<float>(width_)) {}

std::size_t RowDeltas::size(const graph::Graph& graph, int tokens, bool input_only) {
  const std::size_t width = graph.hidden_size();
  return (tokens + 1) * (input_only ? width : 2 * width + 1);
}

vocabulary::TokenRows RowDeltas::token_rows(std::span<const float> weights) const {
  vocabulary::TokenRows rows = initial_;
  const auto delta_at = [&](std::size_t offset, std::size_t token, std::size_t channel) {
    return weights[offset + token * width_ + channel] + weights[offset + tokens_ * width_ + channel];
  };
  for (std::size_t token = 0; token < tokens_; ++token) {
    for (std::size_t i = 0; i < width_; ++i)
      rows.inputs[token * width_ + i] += input_scale_ * delta_at(0, token, i);
    if (rows.is_input_only()) continue;
    rows.biases[token] += weights[2 * table_size() + token] + weights[2 * table_size() + tokens_];
    for (std::size_t i = 0; i < width_; ++i) {
      const float delta = output_scale_ * delta_at(table_size(), token, i) / hidden_stats_.deviations[i];
      rows.outputs[token * width_ + i] += delta;
      rows.biases[token] -= delta * hidden_stats_.means[i];
    }
  }
  rows.round_to_bf16();
  return rows;
}

void RowDeltas::add_input_gradient(const Batch& batch, Rows embedding_gradient,
                                   std::span<float> gradient) const {
  const float scale = input_scale_ * compute_.graph.embedding_scale;
  for (int row = 0; row < batch.rows(); ++row) {
    if (batch.tokens[row] < first_) continue;
    for (const std::size_t token : {static_cast<std::size_t>(batch.tokens[row] - first_), tokens_})
      tensor::add_scaled(compute_.floats(), scale, embedding_gradient[row], static_cast<int>(width_),
                         &gradient[token * width_]);
  }
}

void RowDeltas::add_output_gradient(int rows, Rows states, Rows logit_grads, Rows scratch,
                                    std::span<float> gradient) const {
  const auto width = static_cast<int>(width_);
  const Rows outputs = {&gradient[table_size()], width_};
  float* const biases = &gradient[2 * table_size()];
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < width; ++i)
      scratch[row][i] =
          output_scale_ * (states[row][i] - hidden_stats_.means[i]) / hidden_stats_.deviations[i];
    compute_.floats().add(biases, logit_grads[row], static_cast<int>(tokens_), biases);
  }
  const auto shared = static_cast<int>(tokens_);
  compute_.for_each_chunk(shared, 48, [&](int first, int count, int /*worker*/) {
    compute_.floats().gemm({logit_grads[0] + first, 1, logit_grads.stride, scratch.in(),
                            outputs.from(first, 0).out(), count, rows, width, true});
  });
  for (int token = 0; token < shared; ++token) {
    compute_.floats().add(outputs[shared], outputs[token], width, outputs[shared]);
    biases[shared] += biases[token];
  }
}

}  // namespace kinglet::train
