#include "train/compute/next_token_loss.h"

#include <cmath>

#include "graph/plan.h"
#include "train/compute/batch.h"

namespace kinglet::train {
namespace {

using graph::stride_for;

// After the last chunk, the logits' buffer is reused as scratch for one row of the head.
std::size_t logits_stride(const graph::Graph& graph) {
  return stride_for(std::max(NextTokenLoss::kPartTokens, graph.hidden_size() / 4 + 1));
}

std::size_t float_bytes(const ComputeContext& compute) {
  return (logits_stride(compute.graph) + stride_for(compute.graph.hidden_size())) * compute.capacity *
         sizeof(float);
}

void scale(float* x, int count, float factor) {
  for (float& value : std::span(x, count)) value *= factor;
}

}  // namespace

NextTokenLoss::NextTokenLoss(const ComputeContext& compute, QuantizedLinear& products)
    : compute_(compute),
      products_(products),
      floats_(float_bytes(compute)),
      logits_{floats_.as<float>(), logits_stride(compute.graph)},
      pulls_{logits_[compute.capacity], stride_for(compute.graph.hidden_size())} {
  tallies_.reserve(compute.capacity);
}

std::size_t NextTokenLoss::bytes(const ComputeContext& compute) {
  return float_bytes(compute) + compute.capacity * sizeof(Tally);
}

Loss NextTokenLoss::measure(std::span<const Token> targets, Rows hidden, Rows gradient,
                            FunctionRef<void()> between, Rows extra_gradients) {
  const bool with_gradient = gradient.data != nullptr;
  const int own_rows = head().matrix.rows;
  const int extra_rows = head().extra_outputs.rows;
  tallies_.clear();
  for (int row = 0; row < std::ssize(targets); ++row) {
    if (targets[row] != kNoToken) {
      tallies_.push_back({row, targets[row]});
      continue;
    }
    if (with_gradient) std::fill_n(gradient[row], head().matrix.columns, 0.0F);
    if (extra_gradients.data != nullptr) std::fill_n(extra_gradients[row], extra_rows, 0.0F);
  }
  for (const auto& [start, end] : {std::pair(0, own_rows), std::pair(own_rows, own_rows + extra_rows)}) {
    for (int first = start; first < end; first += kPartTokens) {
      add_part(first, hidden, with_gradient, extra_gradients);
      between();
    }
  }
  compute_.for_each_row(static_cast<int>(tallies_.size()), [&](int index, int) {
    if (with_gradient) write_gradient(index, gradient[tallies_[index].row]);
    if (extra_gradients.data != nullptr) write_extra_gradients(index, extra_gradients[tallies_[index].row]);
  });
  Loss loss = {.tokens = tallies_.size()};
  for (const Tally& tally : tallies_) loss.nats += std::log(tally.total) + tally.top - tally.target_logit;
  return loss;
}

void NextTokenLoss::add_part(int first, Rows hidden, bool with_gradient, Rows extra_logits) {
  const auto rows = static_cast<int>(tallies_.size());
  const int first_extra = first - head().matrix.rows;
  const bool is_extra = first_extra >= 0;
  const tensor::Matrix part =
      is_extra ? head().extra_outputs.part(first_extra, kPartTokens) : head().matrix.part(first, kPartTokens);

  products_.begin_forward(part, rows);
  compute_.for_each_row(
      rows, [&](int index, int worker) { products_.set(index, hidden[tallies_[index].row], worker); });
  products_.forward(std::array{
      QuantizedLinear::Output{part, is_extra ? head().extra_biases + first_extra : nullptr, logits_}});

  if (with_gradient) products_.begin_backward(part, rows);
  compute_.for_each_row(rows, [&](int index, int worker) {
    Tally& tally = tallies_[index];
    float* const logits = logits_[index];
    if (is_extra && extra_logits.data != nullptr)
      std::copy_n(logits, part.rows, extra_logits[tally.row] + first_extra);
    const bool has_target = tally.target >= first && tally.target < first + part.rows;
    if (has_target) tally.target_logit = logits[tally.target - first];
    const float top = std::max(tally.top, compute_.floats().largest(logits, part.rows));
    const float fading = std::exp(tally.top - top);
    tally.top = top;
    tally.total = tally.total * fading + compute_.floats().exponentials(logits, top, 1, part.rows, logits);
    if (!with_gradient) return;
    if (first > 0 && fading < 1) scale(pulls_[index], part.columns, fading);
    // The target's row is added later in floats: its large weight would coarsen the others' quantization.
    if (has_target) logits[tally.target - first] = 0;
    products_.set(index, logits, worker);
  });
  if (with_gradient) products_.backward(part, pulls_, first > 0);
}

void NextTokenLoss::write_gradient(int index, float* out) const {
  const Tally& tally = tallies_[index];
  const auto count = static_cast<double>(tallies_.size());
  const double likelihood = std::exp(tally.target_logit - tally.top) / tally.total;
  const auto others = static_cast<float>(1 / tally.total / count);
  const int columns = head().matrix.columns;
  head().read_output(compute_.path, tally.target, reinterpret_cast<std::int8_t*>(logits_[index]), out);
  scale(out, columns, static_cast<float>((likelihood - 1) / count));
  compute_.floats().add_weighted(&others, {pulls_[index], false, 0, 1}, columns, out);
}

void NextTokenLoss::write_extra_gradients(int index, float* logits) const {
  const Tally& tally = tallies_[index];
  const auto count = static_cast<double>(tallies_.size());
  const int extra_rows = head().extra_outputs.rows;
  compute_.floats().exponentials(logits, tally.top, 1, extra_rows, logits);
  scale(logits, extra_rows, static_cast<float>(1 / tally.total / count));
  if (const int extra = tally.target - head().matrix.rows; extra >= 0)
    logits[extra] -= static_cast<float>(1 / count);
}

}  // namespace kinglet::train
