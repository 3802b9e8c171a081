// Making, resizing and loading a sequence's cache, inside the model's memory.
#include <algorithm>

#include "base/error.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {

// The others shrink last, when nothing else can fail. A new cache takes up no memory yet.
Sequence::Sequence(const Engine::Pause& /*paused*/, std::shared_ptr<Engine> engine,
                   const SessionOptions& options, int system_tokens)
    : engine_(std::move(engine)), shape_(*engine_, options, engine_->pool().room(), system_tokens) {
  MemoryPool& pool = engine_->pool();
  pool.require_alone(shape_);
  pool.require(shape_);
  tokens_.reserve(context());
  logits_.resize(shape_.vocabulary);
  cache_bytes_ = shape_.cache_bytes_at(pool.level(&shape_));
  cache_ = cache::make_cache(shape_.design, cache_bytes_);
  if (shape_.pinned != cache_->pinned()) cache_->pin(shape_.pinned);
  pool.add(*this);
}

// The original shrinks with the others before it is copied, so that the two go on alike.
Sequence::Sequence(const Sequence& original)
    : engine_(original.engine_),
      shape_(original.shape_),
      done_(original.done_),
      logits_(original.logits_),
      logits_length_(original.logits_length_) {
  tokens_.reserve(std::max(original.size(), context()));
  tokens_.assign(original.tokens_.begin(), original.tokens_.end());
  const Engine::Pause paused = engine_->pause();
  MemoryPool& pool = engine_->pool();
  pool.require(shape_);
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
  engine_->pool().remove(*this);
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
  cache_->resize(bytes);
  cache_bytes_ = bytes;
}

void Sequence::free_scratch() {
  const std::lock_guard lock(mutex_);
  cache_->free_scratch();
}

void Sequence::pin_system_prompt(int tokens) {
  SequenceShape shape = shape_;
  shape.pin(std::max(shape.always_pinned, tokens));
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

// Tokens are pinned only once there are bytes for them, and bytes go only once they are unpinned.
void Sequence::reshape(const SequenceShape& shape) {
  MemoryPool& pool = engine_->pool();
  pool.require(shape, this);
  const SequenceShape earlier = std::exchange(shape_, shape);
  try {
    if (shape.pinned >= earlier.pinned) pool.rebalance();
    if (shape.pinned != earlier.pinned) done_ = cache_->pin(shape.pinned);
  } catch (...) {
    shape_ = earlier;
    pool.regrow();
    throw;
  }
  if (done_ < logits_length_) drop_logits();
  pool.regrow();
}

bool Sequence::load(const format::Container& file, std::vector<Token>& tokens, int done,
                    std::span<const float> logits, FunctionRef<void(Bytes)> read) {
  const Engine::Pause paused = engine_->pause();
  if (!cache_->load(file, done, read)) return false;
  tokens_ = std::move(tokens);
  done_ = done;
  drop_logits();
  std::ranges::copy(logits, logits_.begin());
  if (!logits.empty()) logits_length_ = done;
  // It is too late to fail. The cache took the pinned tokens, so the bytes that it has will do for them.
  if (!guarded([this] { shape_.pin(cache_->pinned()); })) shape_.least_cache_bytes = cache_bytes_;
  engine_->pool().regrow();
  return true;
}

}  // namespace kinglet::runtime
