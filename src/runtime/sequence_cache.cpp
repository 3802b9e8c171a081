// The life cycle of a Sequence's KV cache: creating, forking, loading, and changing its budget or adapters.
#include <algorithm>

#include "base/error.h"
#include "runtime/open_adapter.h"
#include "runtime/open_draft.h"
#include "runtime/sequence.h"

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
      draft_(options.draft),
      shape_(*engine_, options, pool().room_for_one_more(), system_tokens.value_or(0)),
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
      draft_(original.draft_),
      shape_(original.shape_),
      held_(original.held_),
      replay_to_(original.replay_to_),
      has_new_loss_(original.has_new_loss_),
      keeps_logits_(original.keeps_logits_),
      logits_(shape_.vocabulary * sizeof(float)) {
  tokens_.reserve(std::max(original.size(), context()));
  tokens_.assign(original.tokens_.begin(), original.tokens_.end());
  const Engine::Pause paused = engine_->pause();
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
      draft_head_ = make_draft_head(*engine_, draft_);
      draft_head_->adopt(*original.draft_head_, length);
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
      draft_{.lookup = trunk.draft_.lookup},
      shape_(trunk.shape_),
      trunk_(&trunk),
      tokens_(trunk.tokens_),
      held_(trunk.held_),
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
    demand_ = held_ + std::min(tokens, kMinBranchTokens);
    {
      const MemoryPool::Lock lock = pool().lock();
      pool().touch(account_);
      is_stranded_ = trunk.cache_->length() < held_ ||
                     !pool().charge(account_, shape_.footprint->resident_in_branch(held_, demand_));
    }
    if (!is_stranded_) cache_ = trunk.cache_->branch(tokens);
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
  retired_.reset();
  draft_head_.reset();
  const MemoryPool::Lock lock = pool().lock();
  pool().remove(account_);
}

void Sequence::copy_logits(const Sequence& original) {
  std::ranges::copy(original.logits(), logits_room().begin());
  logits_length_ = original.logits().empty() ? 0 : original.logits_length_;
}

std::unique_ptr<cache::Cache> Sequence::empty_cache(const SequenceShape& shape, std::uint64_t bytes) {
  std::unique_ptr<cache::Cache> cache = cache::make_cache(shape.design, bytes);
  if (shape.pinned != cache->pinned()) cache->pin(shape.pinned);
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
  shape.pin(system_tokens);
  return shape;
}

void Sequence::pin_system_prompt(int tokens) {
  const SequenceShape shape = shape_with(tokens);
  if (shape.pinned != shape_.pinned) reshape(shape);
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
  const Engine::Pause paused = engine_->pause();
  const Lease lease(*this);
  if (cache_bytes_ <= shape_.cache_bytes) return;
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
  shape.set_adapters(adapters);
  if (shape.design.is_full() && size() > context() - shape.virtual_tokens) {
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

void Sequence::reshape(const SequenceShape& shape, bool empties) {
  const Lease lease(*this);
  MemoryPool::Lock lock = pool().lock();
  pool().require(shape, account_, account_.logits);
  if (empties || cache_bytes_ < shape.min_cache_bytes) {
    const std::uint64_t ceiling = pool().ceiling(shape);
    std::unique_ptr<cache::Cache> earlier = std::exchange(cache_, empty_cache(shape, ceiling));
    if (!retired_) retired_ = std::move(earlier);
    cache_bytes_ = ceiling;
  }
  const bool repins = shape.pinned != shape_.pinned;
  shape_ = shape;
  lock.unlock();
  if (!empties && !repins) return;
  held_ = cache_->pin(shape.pinned);
  replay_to_ = 0;
  has_new_loss_ = has_new_loss_ && is_compressed();
  if (draft_head_) draft_head_->forget_from(held_);
  if (done() < logits_length_) drop_logits();
}

bool Sequence::load(const Saved& saved) {
  const SequenceShape shape = shape_with(saved.system_tokens);
  const Logits logits = saved.logits.empty() ? Logits::kNone : Logits::kHeld;
  if (draft_.drafter) draft_.drafter->forget(shared_prefix(tokens_, saved.tokens));
  const Engine::Pause paused = engine_->pause();
  MemoryPool::Lock lock = pool().lock();
  pool().require(shape, account_, logits);
  const std::uint64_t ceiling = pool().ceiling(shape);
  lock.unlock();
  std::unique_ptr<cache::Cache> loaded = empty_cache(shape, ceiling);
  if (!loaded->load(saved.file, saved.cached, shape.pinned, saved.read)) return false;

  const Lease lease(*this);
  cache_ = std::move(loaded);
  cache_bytes_ = ceiling;
  retired_.reset();
  draft_head_.reset();
  tokens_ = std::move(saved.tokens);
  held_ = saved.held;
  replay_to_ = 0;
  in_prompt_ = false;
  has_new_loss_ = is_compressed() && (saved.has_new_loss || cache_->compression().count > 0);
  drop_logits();
  std::ranges::copy(saved.logits, logits_room().begin());
  if (!saved.logits.empty()) logits_length_ = done();
  lock.lock();
  shape_ = shape;
  if (logits == Logits::kHeld) pool().set_logits(account_, logits);
  pool().set_bytes(account_, saved.cached > 0 ? resident(saved.cached, ceiling) : 0);
  pool().touch(account_);
  saved.loan.repay();
  lock.unlock();
  return true;
}

}  // namespace kinglet::runtime
