// Sequence's tokens and their rows in a pass. sequence_cache.cpp creates its KV cache, sequence_memory.cpp
// accounts for it, and sequence_speculation.cpp verifies draft tokens.
#include "runtime/sequence.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/open_draft.h"

namespace kinglet::runtime {
namespace {

// Prefilling fewer tokens than this is about as quick as copying a cache.
constexpr int kMinReusedTokens = 16;

}  // namespace

int shared_prefix(std::span<const Token> first, std::span<const Token> second) {
  return static_cast<int>(std::ranges::mismatch(first, second).in1 - first.begin());
}

std::span<const float> Sequence::logits() const {
  return done() > 0 && pending() == 0 && logits_length_ == done() ? logits_buffer()
                                                                  : std::span<const float>();
}

void Sequence::drop_logits() {
  if (std::exchange(logits_length_, 0) > 0) std::ranges::fill(logits_buffer(), 0.0F);
}

void Sequence::check_length(std::size_t length) const {
  if (length <= static_cast<std::size_t>(max_tokens())) return;
  if (!shape_.config.is_full()) {
    fail(ErrorCode::kTooLarge, "a session takes at most {} tokens, but this needs {}. Start a new one.",
         with_commas(kMaxTokens), with_commas(length));
  }
  fail(
      ErrorCode::kContextFull,
      "the context holds {} tokens, but this needs {}. Shorten it, or allow a larger context or a cache that "
      "compresses.",
      with_commas(max_tokens()), with_commas(length));
}

void Sequence::reserve(std::size_t length) {
  check_length(length);
  if (length <= tokens_.capacity()) return;
  const Lease lease(*this);
  tokens_.reserve(std::max(length, 2 * tokens_.capacity()));
}

void Sequence::queue(std::span<const Token> tokens) {
  const std::size_t length = tokens_.size() + tokens.size();
  check_length(length);
  engine_->check_tokens(tokens);
  std::vector<Token> copy;
  if (length > tokens_.capacity()) {  // `tokens` may be a view of tokens_, about to be reallocated
    copy.assign(tokens.begin(), tokens.end());
    tokens = copy;
    reserve(length);
  }
  const Lease lease(*this);
  for (const Token token : tokens) tokens_.push_back(token);
}

void Sequence::replace(int shared, std::span<const Token> rest) {
  const bool needs_last = rest.empty() && shared > 0 && (shared < size() || logits().empty());
  truncate(shared, needs_last ? shared - 1 : shared);
  const Lease lease(*this);
  tokens_.insert(tokens_.end(), rest.begin(), rest.end());
}

void Sequence::truncate(int length, int done) {
  if (draft_options_.drafter && length < size()) draft_options_.drafter->forget(length);
  const Lease lease(*this);
  retired_cache_.reset();
  sync_evictions();
  replay_to_ = std::min(replay_to_, virtual_tokens() + done);
  // Rewinds even if the cache is no longer than that: it may have marked a reply further on.
  cache_length_ = cache_->rewind(virtual_tokens() + done);
  has_new_compression_ = has_new_compression_ && is_compressed();
  if (draft_head_) draft_head_->truncate(cache_length_);
  if (this->done() < logits_length_) drop_logits();
  std::fill(tokens_.begin() + length, tokens_.end(), 0);
  tokens_.resize(length);
  in_prefill_ = false;
}

// The mark is one token early, since that token is run again for its logits.
void Sequence::mark_reply(int length) {
  const Lease lease(*this);
  cache_->mark_reply(length > 1 ? virtual_tokens() + length - 1 : 0);
}

// Copies only uncompressed tokens, and only into an uncompressed cache, so no output changes.
void Sequence::reuse_prefix() noexcept {
  if (pending() == 0 || pending_rows() <= kMinReusedTokens) return;
  (void)guarded([this] {
    const PassRunner::ExclusiveLock engine_lock = engine_->runner().lock_exclusive();
    const Lease lease(*this);
    sync_evictions();
    if (is_compressed()) return;
    if (!draft_head_) draft_head_ = make_draft_head(*engine_, draft_options_);
    const MemoryPool::Lock lock = pool().lock();  // so that the source's owner cannot lease it
    Sequence* source = nullptr;
    int best = cache_length_ + kMinReusedTokens - 1;
    for (const MemoryPool::Account* account : pool().accounts()) {
      auto* const other = static_cast<Sequence*>(account->sequence);
      if (account->leases > 0 || account->bytes == 0) continue;
      if (other->adapters().identity() != adapters().identity()) continue;
      // The draft head's cache must be copied too: it cannot be filled without the tokens' hidden states.
      if (draft_head_ && (!other->draft_head_ || &other->draft_head_->weights() != &draft_head_->weights()))
        continue;
      // The last token stays pending, to produce logits.
      const int offered = std::min(cache_->reusable_prefix(*other->cache_) - virtual_tokens(), size() - 1);
      if (offered < 0) continue;
      const int length = virtual_tokens() + shared_prefix(tokens().first(offered), other->tokens());
      if (length <= best) continue;
      best = length;
      source = other;
    }
    if (source == nullptr) return;
    MemoryPool::lease(source->account_);
    const Result<bool> fits = guarded([&] { return pool().charge(account_, resident(best, cache_bytes_)); });
    if (fits && *fits) {
      retired_cache_.reset();
      cache_->copy_prefix(*source->cache_, best);
      if (draft_head_) draft_head_->copy_prefix(*source->draft_head_, best);
      cache_length_ = best;
    }
    pool().end_lease(source->account_);
  });
}

graph::Row Sequence::row_at(int position, Outputs outputs) {
  graph::Row row = {.position = position,
                    .states = &cache_->states(),
                    .adapter = adapters_->has_layers() ? adapters_.get() : nullptr};
  const int index = position - virtual_tokens();
  if (index < 0) {
    row.input = adapters_->virtual_input(position);
    return row;
  }
  row.token = tokens_[index];
  row.hook = draft_head_ ? draft_head_.get() : hook_;
  if (index + 1 == size()) row.output = logits_buffer().data();
  if (outputs.logits != nullptr && index >= outputs.first)
    row.output = outputs.logits + (index - outputs.first) * logits_buffer().size();
  if (row.output != nullptr) row.output_kind = graph::OutputKind::kLogits;
  return row;
}

void Sequence::begin_rows(PassLock& pass_lock, int rows, Outputs outputs) {
  cache_->extend(rows);
  for (int row = 0; row < rows; ++row) pass_lock.add(row_at(cache_length_ + row, outputs));
}

void Sequence::commit_rows(PassLock& pass_lock, int rows, bool has_run) {
  if (!has_run) cache_->retract(rows);
  pass_lock.count_tokens(has_run ? rows : 0);
  commit_to_draft_head(std::exchange(cache_length_, cache_->length()));
  in_prefill_ = pending() > 0;
  if (in_prefill_) return;
  logits_length_ = done();
  replay_to_ = 0;
  thrash_guard_.note_none_pending();
  if (!in_reply_) thrash_guard_.end_work();
}

}  // namespace kinglet::runtime
