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

// One that is being saved could hold up the whole model.
void Sequence::free_scratch() {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) cache_->free_scratch();
}

SequenceShape Sequence::shape_with(int system_tokens) const {
  SequenceShape shape = shape_;
  shape.pin(std::max(shape.always_pinned, system_tokens));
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

void Sequence::reshape(const SequenceShape& shape) {
  reshape(shape, [&] {
    if (shape.pinned != cache_->pinned()) done_ = cache_->pin(shape.pinned);
    return true;
  });
  if (done_ < logits_length_) drop_logits();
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

bool Sequence::load(const format::Container& file, std::vector<Token>& tokens, int done, int system_tokens,
                    std::span<const float> logits, FunctionRef<void(Bytes)> read) {
  const SequenceShape shape = shape_with(system_tokens);
  const Engine::Pause paused = engine_->pause();
  if (!reshape(shape, [&] { return cache_->load(file, done, shape.pinned, read); })) return false;
  tokens_ = std::move(tokens);
  done_ = done;
  drop_logits();
  std::ranges::copy(logits, logits_.begin());
  if (!logits.empty()) logits_length_ = done;
  return true;
}

}  // namespace kinglet::runtime
