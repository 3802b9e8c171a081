// Making, resizing and loading a sequence's cache, inside the model's memory.
#include <algorithm>

#include "base/error.h"
#include "runtime/open_adapter.h"
#include "runtime/open_draft.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {

// The others shrink last, when nothing else can fail. A new cache takes up no memory yet.
Sequence::Sequence(const Engine::Pause& /*paused*/, std::shared_ptr<Engine> engine,
                   const SessionOptions& options, int system_tokens)
    : engine_(std::move(engine)),
      adapters_(make_stack(*engine_, options.adapters)),
      draft_(options.draft),
      shape_(*engine_, options, engine_->pool().room(), system_tokens),
      guesser_(make_guesser(*engine_, draft_)) {
  MemoryPool& pool = engine_->pool();
  pool.require_alone(shape_);
  pool.require(shape_);
  tokens_.reserve(context());
  logits_.resize(shape_.vocabulary);
  cache_bytes_ = shape_.cache_bytes_at(pool.level(&shape_));
  cache_ = empty_cache();
  pool.add(*this);
}

// The original shrinks with the others before it is copied, so that the two go on alike.
Sequence::Sequence(const Sequence& original)
    : engine_(original.engine_),
      adapters_(original.adapters_),
      draft_(original.draft_),
      shape_(original.shape_),
      guesser_(make_guesser(*engine_, draft_)),
      held_(original.held_),
      logits_(original.logits_),
      logits_length_(original.logits_length_) {
  tokens_.reserve(std::max(original.size(), context()));
  tokens_.assign(original.tokens_.begin(), original.tokens_.end());
  const Engine::Pause paused = engine_->pause();
  MemoryPool& pool = engine_->pool();
  pool.require(shape_);
  if (guesser_) guesser_->adopt(*original.guesser_, held_);
  try {
    pool.rebalance(&shape_);
    cache_bytes_ = original.cache_bytes_;
    cache_ = original.cache_->clone(cache_bytes_);
    pool.add(*this);
  } catch (...) {
    pool.regrow();
    throw;
  }
}

Sequence::~Sequence() {
  const Engine::Pause paused = engine_->pause();
  cache_.reset();
  retired_.reset();
  engine_->pool().remove(*this);
}

std::unique_ptr<cache::Cache> Sequence::empty_cache() const {
  std::unique_ptr<cache::Cache> cache = cache::make_cache(shape_.design, cache_bytes_);
  if (shape_.pinned != cache->pinned()) cache->pin(shape_.pinned);
  return cache;
}

CacheStatus Sequence::cache_status() const {
  const std::lock_guard lock(mutex_);
  return cache_->status();
}

void Sequence::with_cache(FunctionRef<void(const cache::Cache&)> body) const {
  const std::lock_guard lock(mutex_);
  body(*cache_);
}

void Sequence::resize(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  retired_.reset();
  cache_->resize(bytes);
  cache_bytes_ = bytes;
}

// One that is being saved could hold up the whole model.
void Sequence::free_scratch() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  retired_.reset();
  cache_->free_scratch();
  if (guesser_) guesser_->free_scratch();
}

SequenceShape Sequence::shape_with(int system_tokens) const {
  SequenceShape shape = shape_;
  shape.pin(system_tokens);
  return shape;
}

void Sequence::pin_system_prompt(int tokens) {
  const SequenceShape shape = shape_with(tokens);
  if (shape.pinned == shape_.pinned) return;
  const Engine::Pause paused = engine_->pause();
  reshape(shape);
}

void Sequence::set_cache_budget(std::uint64_t bytes) {
  SequenceShape shape = shape_;
  shape.set_cache_budget(bytes);
  const Engine::Pause paused = engine_->pause();
  engine_->pool().require_alone(shape);
  reshape(shape);
}

bool Sequence::set_adapters(std::span<const ScaledAdapter> adapters) {
  std::shared_ptr<const adapter::Stack> stack = make_stack(*engine_, adapters);  // outlives the pause
  SequenceShape shape = shape_;
  shape.set_adapters(adapters);
  if (shape.design.is_full() && size() > context() - shape.virtual_tokens) {
    fail(ErrorCode::kContextFull,
         "a context of {} has no room for {} tokens and the adapters' {} virtual ones. Drop some tokens "
         "first.",
         with_commas(context()), with_commas(size()), with_commas(shape.virtual_tokens));
  }
  const bool differ = stack->identity() != adapters_->identity();
  const Engine::Pause paused = engine_->pause();
  reshape(shape, [&] {
    if (differ) {
      std::unique_ptr<cache::Cache> earlier = std::exchange(cache_, empty_cache());
      if (!retired_) retired_ = std::move(earlier);
      held_ = 0;
      if (guesser_) guesser_->forget_from(0);
      drop_logits();
    }
    adapters_.swap(stack);
    return true;
  });
  return differ;
}

void Sequence::reshape(const SequenceShape& shape) {
  reshape(shape, [&] {
    if (shape.pinned != cache_->pinned()) held_ = cache_->pin(shape.pinned);
    return true;
  });
  if (done() < logits_length_) drop_logits();
}

// Tokens are pinned only once there are bytes for them, and bytes go only once they are unpinned.
bool Sequence::reshape(const SequenceShape& shape, FunctionRef<bool()> pin) {
  MemoryPool& pool = engine_->pool();
  pool.require(shape, this);
  const SequenceShape earlier = std::exchange(shape_, shape);
  const Result<bool> pinned = guarded([&] {
    if (shape.pinned >= earlier.pinned) pool.rebalance();
    return pin();
  });
  if (!pinned || !*pinned) shape_ = earlier;
  pool.regrow();
  return unwrap(pinned);
}

bool Sequence::load(const format::Container& file, std::vector<Token>& tokens, int held, int system_tokens,
                    std::span<const float> logits, FunctionRef<void(Bytes)> read) {
  const SequenceShape shape = shape_with(system_tokens);
  if (draft_.drafter) draft_.drafter->forget(shared_prefix(tokens_, tokens));
  const Engine::Pause paused = engine_->pause();
  retired_.reset();
  if (!reshape(shape, [&] { return cache_->load(file, held, shape.pinned, read); })) return false;
  tokens_ = std::move(tokens);
  held_ = held;
  if (guesser_) guesser_->forget_from(0);
  drop_logits();
  std::ranges::copy(logits, logits_.begin());
  if (!logits.empty()) logits_length_ = done();
  return true;
}

}  // namespace kinglet::runtime
