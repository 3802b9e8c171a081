#include "train/tasks/vocabulary/row_deltas.h"

#include <numeric>

namespace kinglet::train {
namespace {

// In logits, for a delta of 1 in every channel of an output row.
constexpr float kOutputUnit = 8;

float mean_of(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0F) / static_cast<float>(values.size());
}

}  // namespace

RowDeltas::RowDeltas(const ComputeContext& compute, Token first, vocabulary::TokenRows start,
                     ChannelStats states)
    : compute_(compute),
      first_(first),
      start_(std::move(start)),
      states_(std::move(states)),
      width_(compute.graph.hidden_size()),
      tokens_(start_.inputs.size() / width_),
      input_unit_(mean_of(ChannelStats::of(compute, compute.graph.embedding()).deviations)),
      output_unit_(kOutputUnit / static_cast<float>(width_)) {}

std::size_t RowDeltas::size(const graph::Graph& graph, int tokens, bool input_only) {
  const std::size_t width = graph.hidden_size();
  return (tokens + 1) * (input_only ? width : 2 * width + 1);
}

vocabulary::TokenRows RowDeltas::numbers(std::span<const float> weights) const {
  vocabulary::TokenRows numbers = start_;
  const auto moved = [&](std::size_t offset, std::size_t token, std::size_t channel) {
    return weights[offset + token * width_ + channel] + weights[offset + tokens_ * width_ + channel];
  };
  for (std::size_t token = 0; token < tokens_; ++token) {
    for (std::size_t i = 0; i < width_; ++i)
      numbers.inputs[token * width_ + i] += input_unit_ * moved(0, token, i);
    if (numbers.is_input_only()) continue;
    numbers.biases[token] += weights[2 * table() + token] + weights[2 * table() + tokens_];
    for (std::size_t i = 0; i < width_; ++i) {
      const float move = output_unit_ * moved(table(), token, i) / states_.deviations[i];
      numbers.outputs[token * width_ + i] += move;
      numbers.biases[token] -= move * states_.means[i];
    }
  }
  numbers.round();
  return numbers;
}

void RowDeltas::add_input_gradient(const Batch& batch, Rows embedding_gradient,
                                   std::span<float> gradient) const {
  const float unit = input_unit_ * compute_.graph.embedding_scale;
  for (int row = 0; row < batch.rows(); ++row) {
    if (batch.tokens[row] < first_) continue;
    for (const std::size_t token : {static_cast<std::size_t>(batch.tokens[row] - first_), tokens_})
      compute_.floats().add_weighted(&unit, {embedding_gradient[row], false, 0, 1}, static_cast<int>(width_),
                                     &gradient[token * width_]);
  }
}

void RowDeltas::add_output_gradient(int rows, Rows states, Rows slopes, Rows scratch,
                                    std::span<float> gradient) const {
  const auto width = static_cast<int>(width_);
  const Rows outputs = {&gradient[table()], width_};
  float* const biases = &gradient[2 * table()];
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < width; ++i)
      scratch[row][i] = output_unit_ * (states[row][i] - states_.means[i]) / states_.deviations[i];
    compute_.floats().add(biases, slopes[row], static_cast<int>(tokens_), biases);
  }
  const auto shared = static_cast<int>(tokens_);
  compute_.for_each_part(shared, 48, [&](int first, int count, int /*worker*/) {
    compute_.floats().product({slopes[0] + first, 1, slopes.stride, scratch.in(),
                               outputs.from(first, 0).out(), count, rows, width, true});
  });
  for (int token = 0; token < shared; ++token) {
    compute_.floats().add(outputs[shared], outputs[token], width, outputs[shared]);
    biases[shared] += biases[token];
  }
}

}  // namespace kinglet::train
