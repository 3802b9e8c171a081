// Sequence's side of speculative decoding. Draft tokens are queued like any others, behind the pending one.
// The KV cache gets only as many as it has free slots for, so it never compresses a draft token.
#include <array>

#include "base/error.h"
#include "base/stopwatch.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {

int Sequence::begin_speculation(PassLock& /*pass_lock*/) {
  const int length = done() + 1;
  const int cached_before = cache_length_;
  const auto drop_draft_tokens = [&] {
    std::fill(tokens_.begin() + length, tokens_.end(), 0);
    tokens_.resize(length);
    return 0;
  };
  {
    const MemoryPool::Lock lock = pool().lock();
    pool().begin_step();
  }
  try {
    register_step(false, speculative::kMaxRows - pending());
    return claim_memory() && cache_length_ == cached_before ? ensure_free_slots() : drop_draft_tokens();
  } catch (...) {
    drop_draft_tokens();
    throw;
  }
}

int Sequence::shared_layers() const { return draft_head_ ? draft_head_->weights().shape.shared_layers : 0; }

// Runs the pending tokens not yet run through the first layers, which the draft head shares with the model.
void Sequence::run_shared_layers(PassLock& pass_lock) {
  const int first = std::exchange(shared_layer_rows_, pending());
  if (first == shared_layer_rows_) return;
  cache_->extend(shared_layer_rows_ - first);
  for (int index = first; index < shared_layer_rows_; ++index) {
    graph::Row row = row_at(cache_length_ + index, {});
    row.output_kind = graph::OutputKind::kHidden;
    row.layer = shared_layers() - 1;
    row.output = pass_lock.verification_state(index);
    pass_lock.add(row);
  }
  pass_lock.run({}, {0, shared_layers()});
}

Drafter::Guess Sequence::draft_token(PassLock& pass_lock) {
  const int drafted = pending() - 1;
  if (shared_layers() > 0) {
    run_shared_layers(pass_lock);
  } else {
    pass_lock.embed(tokens_.back(), pass_lock.verification_state(drafted));
  }
  return draft_head_->draft(tokens(), drafted, pass_lock.verification_state(drafted), draft_options_.lookup);
}

void Sequence::keep_draft_tokens(int count) {
  const Lease lease(*this);
  // With no draft token kept, the round may be over, and the pending token is rerun through all layers.
  const int kept = count > 0 ? std::min(shared_layer_rows_, count + 1) : 0;
  if (shared_layer_rows_ > kept) cache_->retract(std::exchange(shared_layer_rows_, kept) - kept);
  std::fill(tokens_.begin() + done() + 1 + count, tokens_.end(), 0);
  tokens_.resize(done() + 1 + count);
}

bool Sequence::verify(PassLock& pass_lock, FunctionRef<bool()> stop, OnLogits on_logits) {
  const int first = cache_length_;
  const int rows = pending();
  std::array<Token, speculative::kMaxRows> inputs{};
  std::ranges::copy(tokens().last(rows), inputs.begin());
  const bool resumes = shared_layer_rows_ > 0;
  const Result<bool> finished = guarded([&] {
    if (resumes) {
      run_shared_layers(pass_lock);
    } else {
      cache_->extend(rows);
    }
    for (int index = 0; index < rows; ++index) {
      graph::Row row = row_at(first + index, {pass_lock.verification_logits(0).data(), done()});
      if (resumes) row.input = pass_lock.verification_state(index);
      pass_lock.add(row);
    }
    if (!pass_lock.run(stop, {.first = resumes ? shared_layers() : 0})) return false;
    shared_layer_rows_ = 0;
    keep_draft_tokens(0);
    for (int index = 0; index < rows && tokens_.back() == inputs[index]; ++index) {
      ++cache_length_;
      if (!on_logits(pass_lock.verification_logits(index))) break;
    }
    return true;
  });
  shared_layer_rows_ = 0;
  if (pending() > 1) keep_draft_tokens(0);
  cache_->retract(cache_->length() - cache_length_);
  pass_lock.count_tokens(cache_length_ - first);
  commit_to_draft_head(first);
  if (cache_length_ > first) thrash_guard_.note_none_pending();
  return unwrap(finished);
}

void Sequence::commit_to_draft_head(int first) {
  if (!draft_head_) return;
  const Stopwatch stopwatch;
  draft_head_->commit(std::max(first, virtual_tokens()), cache_length_);
  draft_seconds_ += stopwatch.seconds();
}

}  // namespace kinglet::runtime
