#include "train/next_token_loss.h"

#include <cmath>

#include "graph/plan.h"
#include "train/batch.h"

namespace kinglet::train {
namespace {

using graph::stride_for;

// Once the logits are done with, their room is scratch for a row of the head.
std::size_t logits_stride(const graph::Graph& graph) {
  return stride_for(std::max(NextTokenLoss::kPartTokens, graph.hidden_size() / 4 + 1));
}

std::size_t float_bytes(const Machine& machine) {
  return (logits_stride(machine.graph) + stride_for(machine.graph.hidden_size())) * machine.capacity *
         sizeof(float);
}

void scale(float* x, int count, float factor) {
  for (float& value : std::span(x, count)) value *= factor;
}

}  // namespace

NextTokenLoss::NextTokenLoss(const Machine& machine, Products& products)
    : machine_(machine),
      products_(products),
      floats_(float_bytes(machine)),
      logits_{floats_.as<float>(), logits_stride(machine.graph)},
      pulls_{logits_[machine.capacity], stride_for(machine.graph.hidden_size())} {
  tallies_.reserve(machine.capacity);
}

std::size_t NextTokenLoss::bytes(const Machine& machine) {
  return float_bytes(machine) + machine.capacity * sizeof(Tally);
}

Loss NextTokenLoss::measure(std::span<const Token> targets, Rows hidden, Rows gradient,
                            FunctionRef<void()> between) {
  const bool with_gradient = gradient.data != nullptr;
  tallies_.clear();
  for (int row = 0; row < std::ssize(targets); ++row) {
    if (targets[row] != kNoToken) {
      tallies_.push_back({row, targets[row]});
    } else if (with_gradient) {
      std::fill_n(gradient[row], head().columns, 0.0F);
    }
  }
  for (int first = 0; first < head().rows; first += kPartTokens) {
    add_part(first, hidden, with_gradient);
    between();
  }
  if (with_gradient) {
    machine_.for_each_row(static_cast<int>(tallies_.size()),
                          [&](int index, int) { write_gradient(index, gradient[tallies_[index].row]); });
  }
  Loss loss = {.tokens = tallies_.size()};
  for (const Tally& tally : tallies_) loss.nats += std::log(tally.total) + tally.top - tally.target_logit;
  return loss;
}

void NextTokenLoss::add_part(int first, Rows hidden, bool with_gradient) {
  const auto rows = static_cast<int>(tallies_.size());
  const tensor::Matrix part = head().part(first, kPartTokens);

  products_.begin_forward(part, rows);
  machine_.for_each_row(
      rows, [&](int index, int worker) { products_.set(index, hidden[tallies_[index].row], worker); });
  products_.forward(std::array{Products::Output{part, nullptr, logits_}});

  if (with_gradient) products_.begin_backward(part, rows);
  machine_.for_each_row(rows, [&](int index, int worker) {
    Tally& tally = tallies_[index];
    float* const logits = logits_[index];
    const bool has_target = tally.target >= first && tally.target < first + part.rows;
    if (has_target) tally.target_logit = logits[tally.target - first];
    const float top = std::max(tally.top, machine_.floats().largest(logits, part.rows));
    const float fading = std::exp(tally.top - top);
    tally.top = top;
    tally.total = tally.total * fading + machine_.floats().exponentials(logits, top, 1, part.rows, logits);
    if (!with_gradient) return;
    if (first > 0 && fading < 1) scale(pulls_[index], part.columns, fading);
    // The target's row is added exactly, so that its large weight does not coarsen the others' rounding.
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
  tensor::read_row(machine_.path, head(), tally.target, reinterpret_cast<std::int8_t*>(logits_[index]), out);
  scale(out, head().columns, static_cast<float>((likelihood - 1) / count));
  machine_.floats().add_weighted(&others, {pulls_[index], false, 0, 1}, head().columns, out);
}

}  // namespace kinglet::train
