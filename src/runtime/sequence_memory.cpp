// SequenceCache's side of the MemoryPool: being evicted, and claiming memory for a pass.
#include <climits>

#include "base/error.h"
#include "runtime/open_draft.h"
#include "runtime/sequence_cache.h"

namespace kinglet::runtime {

SequenceCache::Lease::Lease(const SequenceCache& cache) : leased_(cache) {
  const MemoryPool::Lock lock = cache.pool().lock();
  MemoryPool::lease(cache.account_);
  if (cache.trunk_ != nullptr) MemoryPool::lease(cache.trunk_->account_);
}

SequenceCache::Lease::~Lease() {
  const MemoryPool::Lock lock = leased_.pool().lock();
  leased_.pool().end_lease(leased_.account_);
  if (leased_.trunk_ != nullptr) leased_.pool().end_lease(leased_.trunk_->account_);
}

std::uint64_t SequenceCache::resident(int tokens, std::uint64_t budget) const {
  return shape_.resident(is_compressed() ? INT_MAX : tokens, budget);
}

void SequenceCache::free_scratch() {
  retired_cache_.reset();
  cache_->free_scratch();
  if (draft_head_) draft_head_->free_scratch();
}

// Frees the scratch first, then the newest tokens of an uncompressed cache, and otherwise the whole cache.
std::uint64_t SequenceCache::evict_to(std::uint64_t bytes) {
  free_scratch();
  if (trunk_ == nullptr && is_compressed()) {
    const std::uint64_t rest =
        resident(0, cache_bytes_) - shape_.footprint->compression_scratch(cache_bytes_);
    if (rest <= bytes) return rest;
  }
  ++evictions_;
  if (trunk_ == nullptr && !is_compressed()) {
    const auto fits = [&](std::uint64_t tokens) {
      return resident(static_cast<int>(tokens), cache_bytes_) <= bytes;
    };
    const auto kept = static_cast<int>(highest_passing(0, cache_->length(), fits));
    if (kept > 0 && cache_->trim(kept)) return resident(kept, cache_bytes_);
  }
  const std::uint64_t ceiling = pool().ceiling(shape_);
  cache_ = empty_cache(shape_, ceiling);
  cache_bytes_ = ceiling;
  draft_head_.reset();
  return 0;
}

bool SequenceCache::sync_evictions() {
  if (cache_->length() >= cache_length_) return false;
  replay_to_ = std::max(replay_to_, std::exchange(cache_length_, cache_->length()));
  if (draft_head_) draft_head_->truncate(cache_length_);
  is_aborted_ = trunk_ != nullptr;
  return true;
}

void SequenceCache::hold_logits() {
  if (account_.logits == MemoryPool::Logits::kHeld) return;
  const MemoryPool::Lock lock = pool().lock();
  pool().require(shape_, account_, MemoryPool::Logits::kHeld);
  pool().set_logits(account_, MemoryPool::Logits::kHeld);
}

// A small rise of the ceiling is not worth a new prefill, unless all tokens would then fit uncompressed.
bool SequenceCache::is_overcompressed(std::uint64_t ceiling) const {
  const std::uint64_t lowest = cache_->compression().budget;
  if (lowest == 0 || trunk_ != nullptr) return false;
  const cache::Footprint& footprint = *shape_.footprint;
  if (virtual_tokens() + size() <= footprint.tokens_within(ceiling)) return true;
  const bool holds_more = footprint.tokens_within(ceiling) > footprint.tokens_within(lowest);
  return holds_more && (ceiling >= lowest + lowest / 8 || ceiling == shape_.max_cache_bytes);
}

void SequenceCache::rebuild() {
  cache_->mark_reply(0);
  cache_->rewind(shape_.sinks);
  sync_evictions();
  has_new_compression_ = false;
}

void SequenceCache::rebuild_if_overcompressed() {
  const Lease lease(*this);
  if (!is_compressed()) return;
  MemoryPool::Lock lock = pool().lock();
  if (!pool().has_sharers(account_)) thrash_guard_.stop_sharing();
  account_.uses_fair_share = thrash_guard_.should_share();
  pool().touch(account_);
  const std::uint64_t ceiling = pool().shared_ceiling(account_);
  lock.unlock();
  if (is_overcompressed(ceiling)) rebuild();
}

void SequenceCache::prepare_reply() {
  const Lease lease(*this);
  {
    const MemoryPool::Lock lock = pool().lock();
    pool().require(shape_, account_, MemoryPool::Logits::kHeld);
  }
  if (!draft_head_) draft_head_ = make_draft_head(*engine_, inputs_.draft);
}

void SequenceCache::begin_reply() noexcept {
  const Lease lease(*this);
  {
    const MemoryPool::Lock lock = pool().lock();
    pool().set_logits(account_, MemoryPool::Logits::kHeld);
    pool().touch(account_);
    account_.arrival = pool().next_arrival();
    account_.evicted_by_peer = false;
    account_.evicted_to_ceiling = kNoLimit;
    if (!pool().has_sharers(account_)) thrash_guard_.stop_sharing();
  }
  if (pending() > 0) sync_evictions();
  thrash_guard_.note_none_pending();
  thrash_guard_.end_work();
  in_reply_ = true;
}

void SequenceCache::end_reply() noexcept {
  in_reply_ = false;
  top_logits_only_ = false;
  thrash_guard_.end_work();
  if (!keeps_logits_) {
    logits_length_ = 0;
    logits_.release();
  }
  const MemoryPool::Lock lock = pool().lock();
  account_.uses_fair_share = false;
  account_.is_starved = false;
  if (!keeps_logits_) pool().set_logits(account_, MemoryPool::Logits::kNone);
}

std::optional<std::uint64_t> SequenceCache::take_new_compression() {
  if (!std::exchange(has_new_compression_, false)) return std::nullopt;
  const Lease lease(*this);
  return cache_bytes_;
}

// Tells the pool what this sequence needs in this step, before any member of the batch is given memory.
void SequenceCache::register_step(bool in_lockstep, int further_rows) {
  const bool in_mid_work = in_reply_ || in_prefill_;
  const bool is_one_token = pending() == 1;
  const bool was_evicted = sync_evictions();
  needed_tokens_ = virtual_tokens() + size() + further_rows;
  const MemoryPool::Lock lock = pool().lock();
  const bool by_peer = std::exchange(account_.evicted_by_peer, false) && was_evicted;
  const std::uint64_t dropped_ceiling = std::exchange(account_.evicted_to_ceiling, kNoLimit);
  if (was_evicted && in_mid_work) thrash_guard_.note_eviction_in_mid_work();
  account_.is_starved = thrash_guard_.is_starved();
  if (was_evicted && dropped_ceiling != kNoLimit) thrash_guard_.note_ceiling_drop(dropped_ceiling);
  if (!in_mid_work && !is_one_token) {
    thrash_guard_.stop_sharing();
  } else if (by_peer) {
    thrash_guard_.note_peer_eviction(in_mid_work);
  } else if (!in_mid_work && !in_lockstep) {
    thrash_guard_.note_undisturbed_token();
  }
  account_.uses_fair_share = trunk_ == nullptr && (in_lockstep || thrash_guard_.should_share());
  account_.needed_tokens =
      is_compressed() ? std::max(needed_tokens_, shape_.config.context + 1) : needed_tokens_;
  pool().touch(account_);
  if (trunk_ != nullptr) pool().touch(trunk_->account_);
}

void SequenceCache::resize(std::uint64_t bytes) {
  const int compressions = cache_->compression().count;
  retired_cache_.reset();
  cache_->resize(bytes);
  cache_bytes_ = bytes;
  has_new_compression_ = has_new_compression_ || cache_->compression().count != compressions;
}

// Resizing copies the cache, so it is deferred until the ceiling matters.
std::uint64_t SequenceCache::shrink_to_ceiling() {
  MemoryPool::Lock lock = pool().lock();
  const std::uint64_t ceiling =
      shape_.cache_bytes_at(std::min(pool().shared_ceiling(account_), thrash_guard_.cap()));
  lock.unlock();
  if (trunk_ != nullptr) return ceiling;
  sync_evictions();
  if (!in_reply_ && is_overcompressed(ceiling)) {
    rebuild();
    thrash_guard_.note_peer_eviction(false);
  }
  const cache::Footprint& footprint = *shape_.footprint;
  if (cache_bytes_ <= ceiling) return ceiling;
  if (!is_compressed()) {
    if (needed_tokens_ <= footprint.tokens_within(cache_bytes_) &&
        footprint.bytes_for(needed_tokens_) + footprint.page_slack() <= ceiling)
      return ceiling;
    // The queries that score slots for eviction are sampled just before compression, so their tokens rerun.
    const int capacity = footprint.tokens_within(ceiling);
    const int kept = std::max(capacity - cache::kSampledSpan, 0);
    if (needed_tokens_ > capacity && cache_length_ > kept && !cache_->trim(kept) && cache_length_ > capacity)
      cache_->rewind(0);
    sync_evictions();
  }
  resize(ceiling);
  lock.lock();
  pool().set_bytes(account_, std::min(account_.bytes, resident(cache_length_, ceiling)));
  return ceiling;
}

bool SequenceCache::claim_memory() {
  hold_logits();
  is_waiting_ = trunk_ != nullptr ? !claim_branch_memory() : !claim_own_memory();
  return !is_waiting_;
}

bool SequenceCache::claim_own_memory() {
  const std::uint64_t ceiling = shrink_to_ceiling();
  const bool grows = cache_bytes_ < ceiling &&
                     (is_compressed() || needed_tokens_ > shape_.footprint->tokens_within(cache_bytes_));
  {
    const MemoryPool::Lock lock = pool().lock();
    if (!pool().charge(account_, resident(needed_tokens_, grows ? ceiling : cache_bytes_))) {
      pool().require(shape_, account_, MemoryPool::Logits::kHeld);  // or it would wait forever
      return false;
    }
  }
  retired_cache_.reset();
  if (grows) resize(ceiling);
  if (!draft_head_) draft_head_ = make_draft_head(*engine_, inputs_.draft);
  return true;
}

bool SequenceCache::claim_branch_memory() {
  sync_evictions();
  is_aborted_ = is_aborted_ || trunk_->evictions_ != trunk_evictions_ || cache_->make_room() == 0;
  if (is_aborted_) return false;
  const MemoryPool::Lock lock = pool().lock();
  is_aborted_ =
      !pool().charge(account_, shape_.footprint->resident_in_branch(trunk_->cache_length_, needed_tokens_));
  return !is_aborted_;
}

// Bounds the prefill after an eviction, however long the history: tokens further back than twice the trained
// context are of almost no use, and are skipped.
int SequenceCache::ensure_free_slots() {
  const bool skips = replay_to_ / 2 > shape_.config.graph->trained_context;
  const int compressions = cache_->compression().count;
  if (skips && cache_length_ == shape_.sinks) cache_length_ = cache_->fast_forward(replay_to_);
  const int slots = cache_->make_room();
  has_new_compression_ = has_new_compression_ || cache_->compression().count != compressions;
  return skips && cache_length_ < shape_.sinks ? std::min(slots, shape_.sinks - cache_length_) : slots;
}

}  // namespace kinglet::runtime
