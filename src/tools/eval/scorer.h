// One model's way through passages, and how surprised it is by them.
#pragma once

#include "runtime/sequence.h"

namespace kinglet::eval {

class Scorer {
 public:
  Scorer(const Model& model, const SessionOptions& options);

  // From an empty cache.
  void start(std::span<const Token> tokens, FunctionRef<void(int done)> between);
  int scored_rows() const { return scored_rows_; }
  // Goes on with up to scored_rows(), and keeps the logits after each.
  void score(std::span<const Token> tokens) { sequence_.score(tokens, logits_.data()); }
  // Turns to one of the rows just scored, and counts its loss.
  void predict(int row, Token actual);
  // Goes on with one token, as a reply would.
  void decode(Token token);
  // In nats. Neither is empty. It reads only what `context` does not share with the last one, and starts
  // loss() afresh.
  double surprise(std::span<const Token> context, std::span<const Token> continuation);

  CacheStatus cache_status() const { return sequence_.cache_status(); }
  double loss() const { return loss_; }
  auto favourite() const { return std::ranges::max_element(row_) - row_.begin(); }
  double divergence_of(const Scorer& other) const;

 private:
  runtime::Sequence sequence_;
  std::size_t vocabulary_;
  int scored_rows_;
  std::vector<float> logits_;
  std::vector<float> weights_;
  std::span<const float> row_;
  double total_ = 0;
  double log_total_ = 0;
  double loss_ = 0;
};

}  // namespace kinglet::eval
