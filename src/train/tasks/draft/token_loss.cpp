#include "train/tasks/draft/token_loss.h"

#include "speculative/pointer.h"
#include "tensor/matrix.h"

namespace kinglet::train {
namespace {

constexpr float kTemperature = 0.7F;    // of the target's distribution: replies are sampled below 1
constexpr float kHeadOnlyShare = 0.3F;  // of the loss
constexpr float kMixedShare = 1 - kHeadOnlyShare;

}  // namespace

TokenLoss::TokenLoss(const kernels::FloatKernels& floats, const speculative::Shape& shape, int max_columns,
                     int max_slots)
    : floats_(floats),
      frequent_(shape.frequent),
      pointer_keys_(2 * shape.attention()),
      probs_(max_columns),
      totals_(max_columns),
      pointer_weights_(max_slots),
      log_prob_grads_(max_columns) {}

// Returns the head's own cross-entropy.
double TokenLoss::head_loss(const Inputs& inputs) {
  const auto count = static_cast<int>(inputs.logits.size());
  std::ranges::copy(inputs.logits, probs_.begin());
  floats_.softmax(probs_.data(), 1, count);
  log_sum_exp_ =
      floats_.largest(inputs.logits.data(), count) - std::log(floats_.largest(probs_.data(), count));
  return log_sum_exp_ - tensor::dot(floats_, inputs.target.data(), inputs.logits.data(), count);
}

void TokenLoss::mix_pointer(const Inputs& inputs) {
  for (const int column : pointer_columns_) totals_[column] = 0;
  pointer_columns_.clear();
  sum_ = 1;
  floats_.dots(inputs.query, inputs.slots.from(pointer_keys_), speculative::kPointerSize,
               pointer_weights_.data());
  for (int slot = 0; slot < inputs.slots.count; ++slot) {
    const int column = inputs.column_after(slot);
    const float log_prob = inputs.logits[column] - log_sum_exp_;
    if (totals_[column] == 0) {
      pointer_columns_.push_back(column);
      totals_[column] = std::exp(std::max(log_prob, speculative::kMinLogWeight));
    }
    pointer_weights_[slot] = speculative::pointer_weight(inputs.query + speculative::kPointerSize,
                                                         speculative::NgramMatch(inputs.text, slot),
                                                         pointer_weights_[slot], log_prob);
    totals_[column] += pointer_weights_[slot];
    sum_ += pointer_weights_[slot];
  }
}

// As at inference, only frequent tokens and those in the text can be drafted.
int TokenLoss::argmax() const {
  const auto weight = [&](int column) { return std::max(totals_[column], probs_[column]); };
  int best = tensor::argmax(floats_, std::span(probs_).first(frequent_));
  for (const int column : pointer_columns_) {
    if (weight(column) > weight(best)) best = column;
  }
  return best;
}

double TokenLoss::nats_saved_by_pointer(const Inputs& inputs) const {
  double saved = -std::log(sum_);
  for (const int column : pointer_columns_)
    saved += inputs.target[column] * (std::log(totals_[column]) - (inputs.logits[column] - log_sum_exp_));
  return saved;
}

void TokenLoss::backward(const Inputs& inputs) {
  const float agreement =
      speculative::kAgreementScale * inputs.query[speculative::kPointerSize + speculative::kAgreementGate];
  float* const gate_gradients = inputs.query_gradients + speculative::kPointerSize;
  std::fill_n(inputs.query_gradients, speculative::kPointerSize + speculative::kGates, 0.0F);
  std::ranges::transform(inputs.target, log_prob_grads_.begin(), std::negate());
  float grad_sum = -1;  // their sum
  for (int slot = 0; slot < inputs.slots.count; ++slot) {
    const int column = inputs.column_after(slot);
    const speculative::NgramMatch match(inputs.text, slot);
    const float explained = kMixedShare * pointer_weights_[slot] * inputs.target[column] / totals_[column];
    const float grad = kMixedShare * static_cast<float>(pointer_weights_[slot] / sum_) - explained;
    inputs.similarity_gradients[slot] = grad * speculative::kScoreScale;
    gate_gradients[match.kind] += grad;
    gate_gradients[speculative::kScatteredGate] += grad * match.scattered;
    gate_gradients[speculative::kDistanceGate] += grad * match.distance;
    gate_gradients[speculative::kAgreementGate] +=
        grad * speculative::kAgreementScale * (inputs.logits[column] - log_sum_exp_);
    // The head need not predict the part of a token's probability that the pointer explains.
    log_prob_grads_[column] += explained + grad * agreement;
    grad_sum += explained + grad * agreement;
  }
  floats_.add_weighted(inputs.similarity_gradients, inputs.slots.from(pointer_keys_),
                       speculative::kPointerSize, inputs.query_gradients);
  for (std::size_t column = 0; column < inputs.logits.size(); ++column)
    inputs.logits[column] = log_prob_grads_[column] - grad_sum * probs_[column];
}

TokenResult TokenLoss::evaluate(const Inputs& inputs) {
  const int best = tensor::argmax(floats_, inputs.target);
  floats_.softmax(inputs.target.data(), 1 / kTemperature, static_cast<int>(inputs.target.size()));
  const double head_nats = head_loss(inputs);
  mix_pointer(inputs);
  const double saved = nats_saved_by_pointer(inputs);
  const int predicted = argmax();
  backward(inputs);
  return {head_nats - saved, head_nats - kMixedShare * saved, predicted, predicted == best};
}

}  // namespace kinglet::train
