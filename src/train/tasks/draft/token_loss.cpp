#include "train/tasks/draft/token_loss.h"

#include "speculative/pointer.h"
#include "tensor/matrix.h"

namespace kinglet::train {
namespace {

constexpr float kTemperature = 0.7F;  // of the target's distribution: replies are sampled below 1
constexpr float kAloneShare = 0.3F;   // of the loss
constexpr float kMixedShare = 1 - kAloneShare;

}  // namespace

TokenLoss::TokenLoss(const kernels::FloatKernels& floats, const speculative::Shape& shape, int max_columns,
                     int max_slots)
    : floats_(floats),
      frequent_(shape.frequent),
      pointer_keys_(2 * shape.attention()),
      chances_(max_columns),
      totals_(max_columns),
      offered_(max_slots),
      pulls_(max_columns) {}

// Returns the head's own cross-entropy.
double TokenLoss::weigh_by_head(const Case& given) {
  const auto count = static_cast<int>(given.logits.size());
  std::ranges::copy(given.logits, chances_.begin());
  floats_.softmax(chances_.data(), 1, count);
  log_total_ =
      floats_.largest(given.logits.data(), count) - std::log(floats_.largest(chances_.data(), count));
  float expected_logit = 0;
  floats_.dots(given.wanted.data(), {given.logits.data(), false, 0, 1}, count, &expected_logit);
  return log_total_ - expected_logit;
}

void TokenLoss::weigh_by_pointer(const Case& given) {
  for (const int column : offering_) totals_[column] = 0;
  offering_.clear();
  sum_ = 1;
  floats_.dots(given.query, given.slots.from(pointer_keys_), speculative::kPointerSize, offered_.data());
  for (int slot = 0; slot < given.slots.count; ++slot) {
    const int column = given.column_after(slot);
    const float log_chance = given.logits[column] - log_total_;
    if (totals_[column] == 0) {
      offering_.push_back(column);
      totals_[column] = std::exp(std::max(log_chance, speculative::kMinLogWeight));
    }
    offered_[slot] =
        speculative::pointer_weight(given.query + speculative::kPointerSize,
                                    speculative::NgramMatch(given.text, slot), offered_[slot], log_chance);
    totals_[column] += offered_[slot];
    sum_ += offered_[slot];
  }
}

// As at inference, only frequent tokens and those in the text can be drafted.
int TokenLoss::likeliest() const {
  const auto weight = [&](int column) { return std::max(totals_[column], chances_[column]); };
  int best = tensor::index_of_largest(floats_, std::span(chances_).first(frequent_));
  for (const int column : offering_) {
    if (weight(column) > weight(best)) best = column;
  }
  return best;
}

double TokenLoss::nats_saved_by_pointer(const Case& given) const {
  double saved = -std::log(sum_);
  for (const int column : offering_)
    saved += given.wanted[column] * (std::log(totals_[column]) - (given.logits[column] - log_total_));
  return saved;
}

void TokenLoss::backward_through(const Case& given) {
  const float agreement =
      speculative::kAgreementScale * given.query[speculative::kPointerSize + speculative::kAgreementGate];
  float* const gate_gradients = given.query_gradients + speculative::kPointerSize;
  std::fill_n(given.query_gradients, speculative::kPointerSize + speculative::kGates, 0.0F);
  std::ranges::transform(given.wanted, pulls_.begin(), std::negate());
  float pull = -1;  // their sum
  for (int slot = 0; slot < given.slots.count; ++slot) {
    const int column = given.column_after(slot);
    const speculative::NgramMatch echo(given.text, slot);
    const float explained = kMixedShare * offered_[slot] * given.wanted[column] / totals_[column];
    const float slope = kMixedShare * static_cast<float>(offered_[slot] / sum_) - explained;
    given.similarity_gradients[slot] = slope * speculative::kScoreScale;
    gate_gradients[echo.kind] += slope;
    gate_gradients[speculative::kScatteredGate] += slope * echo.scattered;
    gate_gradients[speculative::kDistanceGate] += slope * echo.distance;
    gate_gradients[speculative::kAgreementGate] +=
        slope * speculative::kAgreementScale * (given.logits[column] - log_total_);
    // The head need not predict the part of a token's probability that the pointer explains.
    pulls_[column] += explained + slope * agreement;
    pull += explained + slope * agreement;
  }
  floats_.add_weighted(given.similarity_gradients, given.slots.from(pointer_keys_), speculative::kPointerSize,
                       given.query_gradients);
  for (std::size_t column = 0; column < given.logits.size(); ++column)
    given.logits[column] = pulls_[column] - pull * chances_[column];
}

TokenResult TokenLoss::judge(const Case& given) {
  const int best = tensor::index_of_largest(floats_, given.wanted);
  floats_.softmax(given.wanted.data(), 1 / kTemperature, static_cast<int>(given.wanted.size()));
  const double alone = weigh_by_head(given);
  weigh_by_pointer(given);
  const double saved = nats_saved_by_pointer(given);
  const int guessed = likeliest();
  backward_through(given);
  return {alone - saved, alone - kMixedShare * saved, guessed, guessed == best};
}

}  // namespace kinglet::train
