#include "tools/eval/scorer.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "runtime/access.h"
#include "runtime/scheduler.h"

namespace kinglet::eval {
namespace {

// How many rows of logits to hold at once. The model's budget always covers those of a round of speculation,
// which a Scorer never runs.
int rows_within_budget(const runtime::Sequence& sequence) {
  constexpr int kMaxRows = 64;
  const runtime::SequenceShape& shape = sequence.shape();
  const std::uint64_t needed = shape.bytes_at(kNoLimit) + sizeof(float) * kMaxRows * shape.vocabulary;
  return needed <= sequence.engine().pool().bytes_for_new_sequence() ? kMaxRows : speculative::kMaxRows;
}

}  // namespace

Scorer::Scorer(const Model& model, const SessionOptions& options)
    : sequence_(runtime::Access::engine(model), options),
      vocabulary_(model.info().vocabulary),
      scored_rows_(rows_within_budget(sequence_)),
      logits_(scored_rows_ * vocabulary_),
      exponentials_(vocabulary_) {}

void Scorer::start(std::span<const Token> tokens, FunctionRef<void(int done)> on_step) {
  sequence_.truncate(0, 0);
  sequence_.queue(tokens);
  prefill_pending(sequence_, [&] { on_step(sequence_.done()); });
}

void Scorer::predict(int row, Token actual) {
  const kernels::FloatKernels& floats = *sequence_.engine().cpu_path().floats;
  row_ = std::span(logits_).subspan(row * vocabulary_, vocabulary_);
  const float top = floats.largest(row_.data(), static_cast<int>(vocabulary_));
  floats.exponentials(row_.data(), top, 1, static_cast<int>(vocabulary_), exponentials_.data());
  total_ = 0;
  for (const float exponential : exponentials_) total_ += exponential;
  log_sum_exp_ = top + std::log(total_);
  loss_ += log_sum_exp_ - row_[actual];
  if (!std::isfinite(loss_))
    fail(ErrorCode::kDamaged, "the scores of {} are not finite", sequence_.engine().file().name());
}

void Scorer::decode(Token token) {
  sequence_.queue({&token, 1});
  runtime::Scheduler::run(sequence_);
}

double Scorer::nll(std::span<const Token> context, std::span<const Token> continuation) {
  const std::span<const Token> prefix = context.first(context.size() - 1);
  const int shared = runtime::shared_prefix(sequence_.tokens(), prefix);
  sequence_.truncate(shared, shared);
  sequence_.queue(prefix.subspan(shared));
  sequence_.cache().mark_reply(static_cast<int>(context.size()));
  std::vector<Token> inputs = {context.back()};
  inputs.insert(inputs.end(), continuation.begin(), continuation.end() - 1);
  loss_ = 0;
  for (std::size_t first = 0; first < inputs.size(); first += scored_rows_) {
    const auto count = static_cast<int>(std::min<std::size_t>(scored_rows_, inputs.size() - first));
    score(std::span(inputs).subspan(first, count));
    for (int row = 0; row < count; ++row) predict(row, continuation[first + row]);
  }
  return loss_;
}

double Scorer::kl_divergence(const Scorer& other) const {
  double sum = 0;
  for (std::size_t token = 0; token < vocabulary_; ++token)
    sum += double{exponentials_[token]} * (row_[token] - other.row_[token]);
  return sum / total_ - log_sum_exp_ + other.log_sum_exp_;
}

int windows_in(std::span<const Token> tokens, int context, int max_windows) {
  if (context < 1 || std::ssize(tokens) < context) {
    fail(ErrorCode::kInvalidArgument,
         "the text has {} tokens, fewer than one window of {}. Give more text, or a smaller context.",
         tokens.size(), context);
  }
  return static_cast<int>(std::min<std::size_t>(tokens.size() / context, max_windows));
}

std::vector<Token> window_at(const Model& model, std::span<const Token> tokens, int context, int index) {
  const auto part = tokens.subspan(static_cast<std::size_t>(index) * context, context);
  std::vector<Token> window(part.begin(), part.end());
  const std::span<const Token> prefix = runtime::Access::engine(model)->tokenizer().prefix();
  std::copy_n(prefix.begin(), std::min(prefix.size(), window.size()), window.begin());
  return window;
}

void prefill_pending(runtime::Sequence& sequence, FunctionRef<void()> on_step) {
  while (sequence.pending() > 0) {
    on_step();
    runtime::Scheduler::step(sequence);
  }
}

}  // namespace kinglet::eval
