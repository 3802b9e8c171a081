// A SequenceCache's contents: adding a pass's rows, rewinding, and copying another's prefix.
#include <algorithm>

#include "base/error.h"
#include "base/stopwatch.h"
#include "runtime/open_draft.h"
#include "runtime/sequence_cache.h"

namespace kinglet::runtime {
namespace {

// Prefilling fewer tokens than this is about as quick as copying a cache.
constexpr int kMinReusedTokens = 16;

}  // namespace

int shared_prefix(std::span<const Token> first, std::span<const Token> second) {
  return static_cast<int>(std::ranges::mismatch(first, second).in1 - first.begin());
}

std::span<const float> SequenceCache::logits() const {
  return done() > 0 && pending() == 0 && logits_length_ == done() ? logits_buffer()
                                                                  : std::span<const float>();
}

void SequenceCache::drop_logits() {
  if (std::exchange(logits_length_, 0) > 0) std::ranges::fill(logits_buffer(), 0.0F);
}

void SequenceCache::rewind(int done) {
  const Lease lease(*this);
  retired_cache_.reset();
  sync_evictions();
  replay_to_ = std::min(replay_to_, virtual_tokens() + done);
  // Rewinds even if the cache is no longer than that: it may have marked a reply further on.
  cache_length_ = cache_->rewind(virtual_tokens() + done);
  has_new_compression_ = has_new_compression_ && is_compressed();
  if (draft_head_) draft_head_->truncate(cache_length_);
  if (this->done() < logits_length_) drop_logits();
  in_prefill_ = false;
}

// The mark is one token early, since that token is run again for its logits.
void SequenceCache::mark_reply(int length) {
  const Lease lease(*this);
  cache_->mark_reply(length > 1 ? virtual_tokens() + length - 1 : 0);
}

// Copies only uncompressed tokens, and only into an uncompressed cache, so no output changes.
void SequenceCache::reuse_prefix() noexcept {
  if (pending() == 0 || pending_rows() <= kMinReusedTokens) return;
  (void)guarded([this] {
    const PassRunner::ExclusiveLock engine_lock = engine_->runner().lock_exclusive();
    const Lease lease(*this);
    sync_evictions();
    if (is_compressed()) return;
    if (!draft_head_) draft_head_ = make_draft_head(*engine_, inputs_.draft);
    const MemoryPool::Lock lock = pool().lock();  // so that the source's owner cannot lease it
    SequenceCache* source = nullptr;
    int best = cache_length_ + kMinReusedTokens - 1;
    for (const MemoryPool::Account* account : pool().accounts()) {
      auto* const other = static_cast<SequenceCache*>(account->sequence);
      if (account->leases > 0 || account->bytes == 0) continue;
      if (other->identity() != identity()) continue;
      // The draft head's cache must be copied too: it cannot be filled without the tokens' hidden states.
      if (draft_head_ && (!other->draft_head_ || &other->draft_head_->model() != &draft_head_->model()))
        continue;
      // The last token stays pending, to produce logits.
      const int shared = shared_prefix(std::span(inputs_.tokens).first(size() - 1), other->inputs_.tokens);
      const int length = cache_->reusable_prefix(*other->cache_, virtual_tokens() + shared);
      if (length <= best || length < virtual_tokens()) continue;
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

std::uint64_t SequenceCache::identity() const {
  const std::uint64_t adapters = inputs_.adapters->identity();
  return shape_.config.graph == &engine_->graph() ? adapters : ~adapters;
}

void SequenceCache::begin(int positions) {
  const int added = cache_length_ + positions - cache_->length();
  if (added > 0) cache_->extend(added);
  if (added < 0) cache_->retract(-added);
}

graph::Row SequenceCache::row_at(int offset) const {
  graph::Row row = {.position = cache_length_ + offset,
                    .states = &cache_->states(),
                    .adapter = inputs_.adapters->has_layers() ? inputs_.adapters.get() : nullptr,
                    .variant = shape_.config.graph,
                    .top_logits_only = top_logits_only_};
  const int index = row.position - virtual_tokens();
  if (index < 0) {
    row.input = inputs_.adapters->virtual_input(row.position);
    return row;
  }
  if (index < size()) row.token = inputs_.tokens[index];
  // A row with no hook can leave the pass once it has written the KV cache.
  row.hook = draft_head_ && index >= draft_head_->first_needed(size()) ? draft_head_.get() : hook_;
  return row;
}

void SequenceCache::commit(PassLock& pass_lock, int positions) {
  begin(positions);
  pass_lock.count_tokens(positions);
  const int first = std::exchange(cache_length_, cache_->length());
  if (!draft_head_) return;
  const Stopwatch stopwatch;
  const int index =
      std::clamp(std::max(first - virtual_tokens(), draft_head_->first_needed(size())), 0, done());
  draft_head_->commit(virtual_tokens() + index, std::span(inputs_.tokens).subspan(index, done() - index));
  draft_seconds_ += stopwatch.seconds();
}

void SequenceCache::end_plain_pass() {
  in_prefill_ = pending() > 0;
  if (in_prefill_) return;
  logits_length_ = done();
  replay_to_ = 0;
  thrash_guard_.note_none_pending();
  if (!in_reply_) thrash_guard_.end_work();
}

}  // namespace kinglet::runtime
