// Sequence's side of the MemoryPool: being evicted, and claiming memory for a pass.
#include <climits>

#include "base/error.h"
#include "runtime/open_draft.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {

Sequence::Lease::Lease(const Sequence& sequence) : sequence_(sequence) {
  const MemoryPool::Lock lock = sequence.pool().lock();
  MemoryPool::lease(sequence.account_);
  if (sequence.trunk_ != nullptr) MemoryPool::lease(sequence.trunk_->account_);
}

Sequence::Lease::~Lease() {
  const MemoryPool::Lock lock = sequence_.pool().lock();
  sequence_.pool().end_lease(sequence_.account_);
  if (sequence_.trunk_ != nullptr) sequence_.pool().end_lease(sequence_.trunk_->account_);
}

std::uint64_t Sequence::resident(int tokens, std::uint64_t budget) const {
  return shape_.resident(is_compressed() ? INT_MAX : tokens, budget);
}

void Sequence::free_scratch() {
  retired_.reset();
  cache_->free_scratch();
  if (draft_head_) draft_head_->free_scratch();
}

// Frees the scratch first, then the newest tokens of an uncompressed cache, and otherwise the whole cache.
std::uint64_t Sequence::evict_to(std::uint64_t bytes) {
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
    const auto kept = static_cast<int>(highest_that(0, cache_->length(), fits));
    if (kept > 0 && cache_->trim(kept)) return resident(kept, cache_bytes_);
  }
  const std::uint64_t ceiling = pool().ceiling(shape_);
  cache_ = empty_cache(shape_, ceiling);
  cache_bytes_ = ceiling;
  draft_head_.reset();
  return 0;
}

bool Sequence::catch_up() {
  if (cache_->length() >= held_) return false;
  replay_to_ = std::max(replay_to_, std::exchange(held_, cache_->length()));
  if (draft_head_) draft_head_->forget_from(held_);
  is_stranded_ = trunk_ != nullptr;
  return true;
}

void Sequence::hold_logits() {
  if (account_.logits == MemoryPool::Logits::kHeld) return;
  const MemoryPool::Lock lock = pool().lock();
  pool().require(shape_, account_, MemoryPool::Logits::kHeld);
  pool().set_logits(account_, MemoryPool::Logits::kHeld);
}

// A small rise of the ceiling is not worth a new prefill, unless all tokens would then fit uncompressed.
bool Sequence::is_squeezed(std::uint64_t ceiling) const {
  const std::uint64_t lowest = cache_->compression().budget;
  if (lowest == 0 || trunk_ != nullptr) return false;
  const cache::Footprint& footprint = *shape_.footprint;
  if (virtual_tokens() + size() <= footprint.tokens_within(ceiling)) return true;
  const bool holds_more = footprint.tokens_within(ceiling) > footprint.tokens_within(lowest);
  return holds_more && (ceiling >= lowest + lowest / 8 || ceiling == shape_.cache_bytes);
}

void Sequence::rebuild() {
  cache_->mark_reply(0);
  cache_->rewind(shape_.pinned);
  catch_up();
  has_new_loss_ = false;
}

void Sequence::rebuild_if_squeezed() {
  const Lease lease(*this);
  if (!is_compressed()) return;
  MemoryPool::Lock lock = pool().lock();
  if (!pool().has_sharers(account_)) thrash_.stop_sharing();
  account_.shares = thrash_.shares();
  pool().touch(account_);
  const std::uint64_t ceiling = pool().shared_ceiling(account_);
  lock.unlock();
  if (is_squeezed(ceiling)) rebuild();
}

void Sequence::prepare_reply() {
  const Lease lease(*this);
  {
    const MemoryPool::Lock lock = pool().lock();
    pool().require(shape_, account_, MemoryPool::Logits::kHeld);
  }
  if (!draft_head_) draft_head_ = make_draft_head(*engine_, draft_);
}

void Sequence::begin_reply() noexcept {
  const Lease lease(*this);
  {
    const MemoryPool::Lock lock = pool().lock();
    pool().set_logits(account_, MemoryPool::Logits::kHeld);
    pool().touch(account_);
    account_.arrival = pool().next_arrival();
    account_.evicted_by_peer = false;
    account_.evicted_to = kNoLimit;
    if (!pool().has_sharers(account_)) thrash_.stop_sharing();
  }
  if (pending() > 0) catch_up();
  thrash_.note_all_run();
  thrash_.end_work();
  in_reply_ = true;
}

void Sequence::end_reply() noexcept {
  in_reply_ = false;
  thrash_.end_work();
  if (!keeps_logits_) {
    logits_length_ = 0;
    logits_.release();
  }
  const MemoryPool::Lock lock = pool().lock();
  account_.shares = false;
  account_.is_starved = false;
  if (!keeps_logits_) pool().set_logits(account_, MemoryPool::Logits::kNone);
}

std::optional<std::uint64_t> Sequence::take_loss() {
  if (!std::exchange(has_new_loss_, false)) return std::nullopt;
  const Lease lease(*this);
  return cache_bytes_;
}

// Tells the pool what this sequence needs in this step, before any member of the batch is given memory.
void Sequence::announce(bool in_lockstep, int further_rows) {
  const bool in_mid_work = in_reply_ || in_prompt_;
  const bool is_one_token = pending() == 1;
  const bool was_evicted = catch_up();
  demand_ = virtual_tokens() + size() + further_rows;
  const MemoryPool::Lock lock = pool().lock();
  const bool by_peer = std::exchange(account_.evicted_by_peer, false) && was_evicted;
  const std::uint64_t fell_to = std::exchange(account_.evicted_to, kNoLimit);
  if (was_evicted && in_mid_work) thrash_.note_eviction_in_mid_work();
  account_.is_starved = thrash_.is_starved();
  if (was_evicted && fell_to != kNoLimit) thrash_.note_fall(fell_to);
  if (!in_mid_work && !is_one_token) {
    thrash_.stop_sharing();
  } else if (by_peer) {
    thrash_.note_peer(in_mid_work);
  } else if (!in_mid_work && !in_lockstep) {
    thrash_.note_undisturbed_token();
  }
  account_.shares = trunk_ == nullptr && (in_lockstep || thrash_.shares());
  account_.demand = is_compressed() ? std::max(demand_, context() + 1) : demand_;
  pool().touch(account_);
  if (trunk_ != nullptr) pool().touch(trunk_->account_);
}

void Sequence::resize(std::uint64_t bytes) {
  const int losses = cache_->compression().count;
  retired_.reset();
  cache_->resize(bytes);
  cache_bytes_ = bytes;
  has_new_loss_ = has_new_loss_ || cache_->compression().count != losses;
}

// Resizing copies the cache, so it is deferred until the ceiling matters.
std::uint64_t Sequence::shrink_to_ceiling() {
  MemoryPool::Lock lock = pool().lock();
  const std::uint64_t ceiling =
      shape_.cache_bytes_at(std::min(pool().shared_ceiling(account_), thrash_.cap()));
  lock.unlock();
  if (trunk_ != nullptr) return ceiling;
  catch_up();
  if (!in_reply_ && is_squeezed(ceiling)) {
    rebuild();
    thrash_.note_peer(false);
  }
  const cache::Footprint& footprint = *shape_.footprint;
  if (cache_bytes_ <= ceiling) return ceiling;
  if (!is_compressed()) {
    if (demand_ <= footprint.tokens_within(cache_bytes_) &&
        footprint.bytes_for(demand_) + footprint.page_slack() <= ceiling)
      return ceiling;
    // The queries that score slots for eviction are sampled just before compression, so their tokens rerun.
    const int room = footprint.tokens_within(ceiling);
    const int kept = std::max(room - cache::kSampledSpan, 0);
    if (demand_ > room && held_ > kept && !cache_->trim(kept) && held_ > room) cache_->rewind(0);
    catch_up();
  }
  resize(ceiling);
  lock.lock();
  pool().set_bytes(account_, std::min(account_.bytes, resident(held_, ceiling)));
  return ceiling;
}

bool Sequence::claim_room() {
  hold_logits();
  if (trunk_ != nullptr) return claim_room_for_branch();
  const std::uint64_t ceiling = shrink_to_ceiling();
  const bool grows =
      cache_bytes_ < ceiling && (is_compressed() || demand_ > shape_.footprint->tokens_within(cache_bytes_));
  {
    const MemoryPool::Lock lock = pool().lock();
    if (!pool().charge(account_, resident(demand_, grows ? ceiling : cache_bytes_))) {
      pool().require(shape_, account_, MemoryPool::Logits::kHeld);  // or it would wait forever
      return false;
    }
  }
  retired_.reset();
  if (grows) resize(ceiling);
  if (!draft_head_) draft_head_ = make_draft_head(*engine_, draft_);
  return true;
}

bool Sequence::claim_room_for_branch() {
  catch_up();
  is_stranded_ = is_stranded_ || trunk_->evictions_ != trunk_evictions_ || cache_->make_room() == 0;
  if (is_stranded_) return false;
  const MemoryPool::Lock lock = pool().lock();
  is_stranded_ = !pool().charge(account_, shape_.footprint->resident_in_branch(trunk_->held_, demand_));
  return !is_stranded_;
}

// Bounds the prefill after an eviction, however long the history: tokens further back than twice the trained
// context are of almost no use, and are skipped.
int Sequence::room_in_cache() {
  const bool skips = replay_to_ / 2 > engine_->info().trained_context;
  const int losses = cache_->compression().count;
  if (skips && held_ == shape_.pinned) held_ = cache_->skip_towards(replay_to_);
  const int room = cache_->make_room();
  has_new_loss_ = has_new_loss_ || cache_->compression().count != losses;
  return skips && held_ < shape_.pinned ? std::min(room, shape_.pinned - held_) : room;
}

}  // namespace kinglet::runtime
