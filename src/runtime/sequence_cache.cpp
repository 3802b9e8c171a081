// The life cycle of a SequenceCache: creating, forking, loading, and changing its budget or shape.
#include "runtime/sequence_cache.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/open_draft.h"
#include "runtime/session_memory.h"

namespace kinglet::runtime {
namespace {

using Logits = MemoryPool::Logits;

// A branch starts only with memory for this many tokens, since an aborted branch's work is wasted.
constexpr int kMinBranchTokens = 256;

}  // namespace

// An empty cache takes up no memory, so nothing is evicted for it.
SequenceCache::SequenceCache(Engine& engine, const SequenceInputs& inputs, const SessionOptions& options,
                             std::optional<int> system_tokens)
    : engine_(&engine),
      inputs_(inputs),
      shape_(resolve_shape(*engine_, options, pool().bytes_for_new_sequence(), system_tokens.value_or(0))),
      keeps_logits_(!system_tokens),
      logits_(shape_.vocabulary * sizeof(float)) {
  const MemoryPool::Lock lock = pool().lock();
  pool().require_alone(shape_);
  open_account(false);
}

SequenceCache::SequenceCache(const SequenceInputs& inputs, const SequenceCache& original)
    : engine_(original.engine_),
      inputs_(inputs),
      shape_(original.shape_),
      cache_length_(original.cache_length_),
      replay_to_(original.replay_to_),
      has_new_compression_(original.has_new_compression_),
      keeps_logits_(original.keeps_logits_),
      logits_(shape_.vocabulary * sizeof(float)) {
  const PassRunner::ExclusiveLock engine_lock = engine_->runner().lock_exclusive();
  const Lease source(original);
  {
    const MemoryPool::Lock lock = pool().lock();
    open_account(!original.logits().empty());
  }
  try {
    const Lease own(*this);
    copy_logits(original);
    const int length = original.cache_->length();
    if (length == 0) return;
    {
      const MemoryPool::Lock lock = pool().lock();
      pool().touch(account_);
      if (!pool().charge(account_, original.resident(length, original.cache_bytes_))) return;
    }
    if (original.draft_head_) {
      draft_head_ = make_draft_head(*engine_, inputs_.draft);
      draft_head_->copy_prefix(*original.draft_head_, length);
    }
    cache_ = original.cache_->clone(original.cache_bytes_);
    cache_bytes_ = original.cache_bytes_;
  } catch (...) {
    close_account();
    throw;
  }
}

SequenceCache::SequenceCache(const SequenceInputs& inputs, const SequenceCache& trunk, int tokens)
    : engine_(trunk.engine_),
      inputs_(inputs),
      shape_(trunk.shape_),
      trunk_(&trunk),
      cache_length_(trunk.cache_length_),
      keeps_logits_(false),
      logits_(shape_.vocabulary * sizeof(float)) {
  const Lease source(trunk);
  trunk_evictions_ = trunk.evictions_;
  {
    const MemoryPool::Lock lock = pool().lock();
    open_account(true);
  }
  try {
    const Lease own(*this);
    copy_logits(trunk);
    needed_tokens_ = cache_length_ + std::min(tokens, kMinBranchTokens);
    {
      const MemoryPool::Lock lock = pool().lock();
      pool().touch(account_);
      is_aborted_ =
          trunk.cache_->length() < cache_length_ ||
          !pool().charge(account_, shape_.footprint->resident_in_branch(cache_length_, needed_tokens_));
    }
    if (!is_aborted_) cache_ = trunk.cache_->branch(tokens);
  } catch (...) {
    close_account();
    throw;
  }
}

SequenceCache::~SequenceCache() { close_account(); }

// Under the pool's lock.
void SequenceCache::open_account(bool holds_logits) {
  const Logits logits = holds_logits ? Logits::kHeld : (keeps_logits_ ? Logits::kPromised : Logits::kNone);
  pool().require(shape_, account_, logits);
  cache_bytes_ = pool().ceiling(shape_);
  cache_ = empty_cache(shape_, cache_bytes_);
  pool().add(account_);
  pool().set_logits(account_, logits);
}

// Frees the memory before the pool counts it as free.
void SequenceCache::close_account() noexcept {
  {
    const MemoryPool::Lock lock = pool().lock();
    MemoryPool::lease(account_);
  }
  cache_.reset();
  retired_cache_.reset();
  draft_head_.reset();
  const MemoryPool::Lock lock = pool().lock();
  pool().remove(account_);
}

void SequenceCache::copy_logits(const SequenceCache& original) {
  std::ranges::copy(original.logits(), logits_buffer().begin());
  logits_length_ = original.logits().empty() ? 0 : original.logits_length_;
}

std::unique_ptr<cache::Cache> SequenceCache::empty_cache(const SequenceShape& shape, std::uint64_t bytes) {
  std::unique_ptr<cache::Cache> cache = cache::make_cache(shape.config, bytes);
  if (shape.sinks != cache->sinks()) cache->set_sinks(shape.sinks);
  return cache;
}

CacheStatus SequenceCache::status() const {
  const Lease lease(*this);
  CacheStatus status = cache_->status();
  const MemoryPool::Lock lock = pool().lock();
  status.budget = std::max(pool().ceiling(shape_), status.bytes);
  return status;
}

void SequenceCache::read(FunctionRef<void(const cache::Cache&)> body) const {
  const Lease lease(*this);
  body(*cache_);
}

SequenceShape SequenceCache::shape_with(int system_tokens) const {
  SequenceShape shape = shape_;
  shape.pin_system_prompt(system_tokens);
  return shape;
}

void SequenceCache::pin_system_prompt(int tokens) {
  const SequenceShape shape = shape_with(tokens);
  if (shape.sinks != shape_.sinks) reshape(shape);
}

// Called on the sequence's own thread, so it compresses at once, which is quicker than a new prefill.
void SequenceCache::set_budget(std::uint64_t bytes) {
  SequenceShape shape = shape_;
  shape.set_cache_budget(bytes);
  {
    const MemoryPool::Lock lock = pool().lock();
    pool().require_alone(shape);
  }
  reshape(shape);
  const PassRunner::ExclusiveLock engine_lock = engine_->runner().lock_exclusive();
  const Lease lease(*this);
  if (cache_bytes_ <= shape_.max_cache_bytes) return;
  MemoryPool::Lock lock = pool().lock();
  const std::uint64_t ceiling = pool().ceiling(shape_);
  const bool compresses = is_compressed() || cache_->length() > shape_.footprint->tokens_within(ceiling);
  if (compresses && !pool().charge(account_, resident(cache_->length(), cache_bytes_) +
                                                 shape_.footprint->compression_scratch(cache_bytes_)))
    return pool().set_bytes(account_, evict_to(0));
  lock.unlock();
  resize(ceiling);
  lock.lock();
  pool().set_bytes(account_, std::min(account_.bytes, resident(cache_->length(), ceiling)));
}

void SequenceCache::reshape(const SequenceShape& shape, bool clears_cache) {
  const Lease lease(*this);
  MemoryPool::Lock lock = pool().lock();
  pool().require(shape, account_, account_.logits);
  if (clears_cache || cache_bytes_ < shape.min_cache_bytes) {
    const std::uint64_t ceiling = pool().ceiling(shape);
    std::unique_ptr<cache::Cache> earlier = std::exchange(cache_, empty_cache(shape, ceiling));
    if (!retired_cache_) retired_cache_ = std::move(earlier);
    cache_bytes_ = ceiling;
  }
  const bool sinks_changed = shape.sinks != shape_.sinks;
  shape_ = shape;
  lock.unlock();
  if (!clears_cache && !sinks_changed) return;
  cache_length_ = cache_->set_sinks(shape.sinks);
  replay_to_ = 0;
  has_new_compression_ = has_new_compression_ && is_compressed();
  if (draft_head_) draft_head_->truncate(cache_length_);
  if (done() < logits_length_) drop_logits();
}

bool SequenceCache::load(const Saved& saved, FunctionRef<void()> set_inputs) {
  const SequenceShape shape = shape_with(saved.system_tokens);
  const Logits logits = saved.logits.empty() ? Logits::kNone : Logits::kHeld;
  const PassRunner::ExclusiveLock engine_lock = engine_->runner().lock_exclusive();
  MemoryPool::Lock lock = pool().lock();
  pool().require(shape, account_, logits);
  const std::uint64_t ceiling = pool().ceiling(shape);
  lock.unlock();
  std::unique_ptr<cache::Cache> loaded = empty_cache(shape, ceiling);
  if (!loaded->load(saved.file, saved.cached, shape.sinks, saved.on_consumed)) return false;

  const Lease lease(*this);
  cache_ = std::move(loaded);
  cache_bytes_ = ceiling;
  retired_cache_.reset();
  draft_head_.reset();
  set_inputs();
  cache_length_ = saved.processed;
  replay_to_ = 0;
  in_prefill_ = false;
  has_new_compression_ = is_compressed() && (saved.has_new_compression || cache_->compression().count > 0);
  drop_logits();
  std::ranges::copy(saved.logits, logits_buffer().begin());
  if (!saved.logits.empty()) logits_length_ = done();
  lock.lock();
  shape_ = shape;
  if (logits == Logits::kHeld) pool().set_logits(account_, logits);
  pool().set_bytes(account_, saved.cached > 0 ? resident(saved.cached, ceiling) : 0);
  pool().touch(account_);
  saved.reservation.release();
  lock.unlock();
  return true;
}

}  // namespace kinglet::runtime
