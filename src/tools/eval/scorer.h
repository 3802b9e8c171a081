// Teacher-forced scoring: runs one model over given tokens, for their log loss, top token and KL divergence.
#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "device/speed.h"
#include "kinglet/model.h"
#include "runtime/scheduler.h"
#include "runtime/sequence.h"

namespace kinglet::eval {

class Scorer {
 public:
  Scorer(const Model& model, const SessionOptions& options);

  // Prefills `tokens` into an empty KV cache.
  void start(std::span<const Token> tokens, FunctionRef<void(int done)> on_step);
  int scored_rows() const { return scored_rows_; }
  // Appends up to scored_rows() tokens, and keeps the logits after each.
  void score(std::span<const Token> tokens) { runtime::Scheduler::score(sequence_, tokens, logits_.data()); }
  // Selects one of the rows just scored, and adds its cross-entropy with `actual` to loss().
  void predict(int row, Token actual);
  // Decodes one token, as a reply would.
  void decode(Token token);
  // The negative log-likelihood of `continuation`, in nats. Neither span may be empty. It reuses the prefix
  // that `context` shares with the last one, and resets loss().
  double nll(std::span<const Token> context, std::span<const Token> continuation);

  CacheStatus cache_status() const { return sequence_.cache().status(); }
  double loss() const { return loss_; }
  auto top_token() const { return std::ranges::max_element(row_) - row_.begin(); }
  double kl_divergence(const Scorer& other) const;

 private:
  runtime::Sequence sequence_;
  std::size_t vocabulary_;
  int scored_rows_;
  std::vector<float> logits_;
  std::vector<float> exponentials_;
  std::span<const float> row_;
  double total_ = 0;
  double log_sum_exp_ = 0;
  double loss_ = 0;
};

// How many whole windows there are, up to `max_windows`. Fails if there are none.
int windows_in(std::span<const Token> tokens, int context, int max_windows);

// One of those windows. As in llama.cpp, the BOS, if the model has one, takes the place of its first token.
std::vector<Token> window_at(const Model& model, std::span<const Token> tokens, int context, int index);

// Runs all pending tokens, and calls `on_step` before each pass.
void prefill_pending(runtime::Sequence& sequence, FunctionRef<void()> on_step);

}  // namespace kinglet::eval
