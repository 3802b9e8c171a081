// The life cycle of a Sequence's KV cache: creating, forking, loading, and changing its budget or adapters.
#include <algorithm>

#include "base/error.h"
#include "runtime/open_adapter.h"
#include "runtime/open_draft.h"
#include "runtime/sequence.h"
#include "runtime/session_memory.h"

namespace kinglet::runtime {
namespace {

using Logits = MemoryPool::Logits;

// A branch starts only with memory for this many tokens, since an aborted branch's work is wasted.
constexpr int kMinBranchTokens = 256;

}  // namespace

// An empty cache takes up no memory, so nothing is evicted for it.
Sequence::Sequence(std::shared_ptr<Engine> engine, const SessionOptions& options,
                   std::optional<int> system_tokens)
    : engine_(std::move(engine)),
      adapters_(make_stack(*engine_, options.adapters)),
      draft_options_(options.draft),
      shape_(resolve_shape(*engine_, options, pool().bytes_for_new_sequence(), system_tokens.value_or(0))),
      keeps_logits_(!system_tokens),
      logits_(shape_.vocabulary * sizeof(float)) {
  tokens_.reserve(context());
  const MemoryPool::Lock lock = pool().lock();
  pool().require_alone(shape_);
  open_account(false);
}

Sequence::Sequence(const Sequence& original)
    : engine_(original.engine_),
      adapters_(original.adapters_),
      draft_options_(original.draft_options_),
      shape_(original.shape_),
      cache_length_(original.cache_length_),
      replay_to_(original.replay_to_),
      has_new_compression_(original.has_new_compression_),
      keeps_logits_(original.keeps_logits_),
      logits_(shape_.vocabulary * sizeof(float)) {
  tokens_.reserve(std::max(original.size(), context()));
  tokens_.assign(original.tokens_.begin(), original.tokens_.end());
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
      draft_head_ = make_draft_head(*engine_, draft_options_);
      draft_head_->copy_prefix(*original.draft_head_, length);
    }
    cache_ = original.cache_->clone(original.cache_bytes_);
    cache_bytes_ = original.cache_bytes_;
  } catch (...) {
    close_account();
    throw;
  }
}

// A branch has no shared draft: that would need a copy of its cache, and batched replies do not speculate.
Sequence::Sequence(const Sequence& trunk, int tokens)
    : engine_(trunk.engine_),
      adapters_(trunk.adapters_),
      draft_options_{.lookup = trunk.draft_options_.lookup},
      shape_(trunk.shape_),
      trunk_(&trunk),
      tokens_(trunk.tokens_),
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

Sequence::~Sequence() { close_account(); }

// Under the pool's lock.
void Sequence::open_account(bool holds_logits) {
  const Logits logits = holds_logits ? Logits::kHeld : (keeps_logits_ ? Logits::kPromised : Logits::kNone);
  pool().require(shape_, account_, logits);
  cache_bytes_ = pool().ceiling(shape_);
  cache_ = empty_cache(shape_, cache_bytes_);
  pool().add(account_);
  pool().set_logits(account_, logits);
}

// Frees the memory before the pool counts it as free.
void Sequence::close_account() noexcept {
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

void Sequence::copy_logits(const Sequence& original) {
  std::ranges::copy(original.logits(), logits_buffer().begin());
  logits_length_ = original.logits().empty() ? 0 : original.logits_length_;
}

std::unique_ptr<cache::Cache> Sequence::empty_cache(const SequenceShape& shape, std::uint64_t bytes) {
  std::unique_ptr<cache::Cache> cache = cache::make_cache(shape.config, bytes);
  if (shape.sinks != cache->sinks()) cache->set_sinks(shape.sinks);
  return cache;
}

CacheStatus Sequence::cache_status() const {
  const Lease lease(*this);
  CacheStatus status = cache_->status();
  const MemoryPool::Lock lock = pool().lock();
  status.budget = std::max(pool().ceiling(shape_), status.bytes);
  return status;
}

void Sequence::with_cache(FunctionRef<void(const cache::Cache&)> body) const {
  const Lease lease(*this);
  body(*cache_);
}

SequenceShape Sequence::shape_with(int system_tokens) const {
  SequenceShape shape = shape_;
  shape.pin_system_prompt(system_tokens);
  return shape;
}

void Sequence::pin_system_prompt(int tokens) {
  const SequenceShape shape = shape_with(tokens);
  if (shape.sinks != shape_.sinks) reshape(shape);
}

// Called on the sequence's own thread, so it compresses at once, which is quicker than a new prefill.
void Sequence::set_cache_budget(std::uint64_t bytes) {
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

bool Sequence::set_adapters(std::span<const ScaledAdapter> adapters) {
  std::shared_ptr<const adapter::Stack> stack = make_stack(*engine_, adapters);  // outlives the pool's lock
  SequenceShape shape = shape_;
  shape.set_adapters(virtual_tokens_of(adapters), bytes_of(adapters));
  if (shape.config.is_full() && size() > context() - shape.virtual_tokens) {
    fail(ErrorCode::kContextFull,
         "a context of {} has no room for {} tokens and the adapters' {} virtual ones. Drop some tokens "
         "first.",
         with_commas(context()), with_commas(size()), with_commas(shape.virtual_tokens));
  }
  const bool differ = stack->identity() != adapters_->identity();
  const Lease lease(*this);
  reshape(shape, differ);
  adapters_.swap(stack);
  return differ;
}

void Sequence::reshape(const SequenceShape& shape, bool clears_cache) {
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

bool Sequence::load(const Saved& saved) {
  const SequenceShape shape = shape_with(saved.system_tokens);
  const Logits logits = saved.logits.empty() ? Logits::kNone : Logits::kHeld;
  if (draft_options_.drafter) draft_options_.drafter->forget(shared_prefix(tokens_, saved.tokens));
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
  tokens_ = std::move(saved.tokens);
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
