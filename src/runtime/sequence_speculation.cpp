// Sequence's side of speculative decoding. Draft tokens are queued like any others, behind the pending one.
// The KV cache gets only as many as it has free slots for, so it never compresses a draft token.
#include <array>

#include "base/error.h"
#include "base/stopwatch.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {

int Sequence::make_room(Engine::PassLock& /*pass_lock*/) {
  const int length = done() + 1;
  const int held = held_;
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
    announce(false, speculative::kMaxRows - pending());
    return claim_room() && held_ == held ? room_in_cache() : drop_draft_tokens();
  } catch (...) {
    drop_draft_tokens();
    throw;
  }
}

int Sequence::shared_layers() const { return draft_head_ ? draft_head_->weights().shape.shared_layers : 0; }

// Runs the pending tokens not yet run through the first layers, which the draft head shares with the model.
void Sequence::peek(Engine::PassLock& turn) {
  const int first = std::exchange(peeked_, pending());
  if (first == peeked_) return;
  cache_->extend(peeked_ - first);
  for (int index = first; index < peeked_; ++index) {
    graph::Row row = row_at(held_ + index, {});
    row.want = graph::OutputKind::kHidden;
    row.layer = shared_layers() - 1;
    row.output = turn.verification_state(index);
    turn.add(row);
  }
  turn.run({}, {0, shared_layers()});
}

Drafter::Guess Sequence::guess(Engine::PassLock& turn) {
  const int guessed = pending() - 1;
  if (shared_layers() > 0) {
    peek(turn);
  } else {
    turn.embed(tokens_.back(), turn.verification_state(guessed));
  }
  return draft_head_->guess(tokens(), guessed, turn.verification_state(guessed), draft_.lookup);
}

void Sequence::keep_draft_tokens(int count) {
  const Lease lease(*this);
  // With no draft token kept, the round may be over, and the pending token is rerun through all layers.
  const int kept = count > 0 ? std::min(peeked_, count + 1) : 0;
  if (peeked_ > kept) cache_->retract(std::exchange(peeked_, kept) - kept);
  std::fill(tokens_.begin() + done() + 1 + count, tokens_.end(), 0);
  tokens_.resize(done() + 1 + count);
}

bool Sequence::verify(Engine::PassLock& turn, FunctionRef<bool()> stop, Take take) {
  const int first = held_;
  const int rows = pending();
  std::array<Token, speculative::kMaxRows> asked{};
  std::ranges::copy(tokens().last(rows), asked.begin());
  const bool resumes = peeked_ > 0;
  const Result<bool> finished = guarded([&] {
    if (resumes) {
      peek(turn);
    } else {
      cache_->extend(rows);
    }
    for (int index = 0; index < rows; ++index) {
      graph::Row row = row_at(first + index, {turn.verification_logits(0).data(), done()});
      if (resumes) row.input = turn.verification_state(index);
      turn.add(row);
    }
    if (!turn.run(stop, {.first = resumes ? shared_layers() : 0})) return false;
    peeked_ = 0;
    keep_draft_tokens(0);
    for (int index = 0; index < rows && tokens_.back() == asked[index]; ++index) {
      ++held_;
      if (!take(turn.verification_logits(index))) break;
    }
    return true;
  });
  peeked_ = 0;
  if (pending() > 1) keep_draft_tokens(0);
  cache_->retract(cache_->length() - held_);
  turn.count_tokens(held_ - first);
  tell_draft(first);
  if (held_ > first) thrash_.note_all_run();
  return unwrap(finished);
}

void Sequence::tell_draft(int first) {
  if (!draft_head_) return;
  const Stopwatch stopwatch;
  draft_head_->learn(std::max(first, virtual_tokens()), held_);
  draft_seconds_ += stopwatch.seconds();
}

}  // namespace kinglet::runtime
