// A sequence's tokens. sequence_cache.cpp has its share of memory, and sequence_passes.cpp runs it.
#include "runtime/sequence.h"

#include <algorithm>

#include "base/error.h"

namespace kinglet::runtime {
namespace {

// Fewer tokens are run about as quickly as a cache is copied.
constexpr int kLeastAdoptedGain = 16;

}  // namespace

int shared_prefix(std::span<const Token> first, std::span<const Token> second) {
  return static_cast<int>(std::ranges::mismatch(first, second).in1 - first.begin());
}

std::span<const float> Sequence::logits() const {
  return done() > 0 && pending() == 0 && logits_length_ == done() ? std::span(logits_)
                                                                  : std::span<const float>();
}

void Sequence::drop_logits() {
  if (std::exchange(logits_length_, 0) > 0) std::ranges::fill(logits_, 0.0F);
}

void Sequence::check_length(std::size_t length) const {
  if (length <= static_cast<std::size_t>(most_tokens())) return;
  if (!shape_.design.is_full()) {
    fail(ErrorCode::kTooLarge, "a session takes at most {} tokens, but this needs {}. Start a new one.",
         with_commas(kMostTokens), with_commas(length));
  }
  fail(
      ErrorCode::kContextFull,
      "the context holds {} tokens, but this needs {}. Shorten it, or allow a larger context or a cache that "
      "compresses.",
      with_commas(most_tokens()), with_commas(length));
}

void Sequence::reserve(std::size_t length) {
  check_length(length);
  if (length <= tokens_.capacity()) return;
  const std::lock_guard lock(mutex_);
  tokens_.reserve(std::max(length, 2 * tokens_.capacity()));
}

void Sequence::queue(std::span<const Token> tokens) {
  const std::size_t length = tokens_.size() + tokens.size();
  check_length(length);
  engine_->check_tokens(tokens);
  std::vector<Token> copy;
  if (length > tokens_.capacity()) {  // `tokens` may be a view of those that are about to move
    copy.assign(tokens.begin(), tokens.end());
    tokens = copy;
    reserve(length);
  }
  const std::lock_guard lock(mutex_);
  for (const Token token : tokens) tokens_.push_back(token);
}

void Sequence::replace(int shared, std::span<const Token> rest) {
  const bool needs_last = rest.empty() && shared > 0 && (shared < size() || logits().empty());
  truncate(shared, needs_last ? shared - 1 : shared);
  const std::lock_guard lock(mutex_);
  tokens_.insert(tokens_.end(), rest.begin(), rest.end());
}

void Sequence::truncate(int length, int done) {
  if (draft_.drafter && length < size()) draft_.drafter->forget(length);
  const std::lock_guard lock(mutex_);
  retired_.reset();
  // Even if it holds no more: it may have marked a reply further on.
  held_ = cache_->rewind(virtual_tokens() + done);
  if (guesser_) guesser_->forget_from(held_);
  if (this->done() < logits_length_) drop_logits();
  std::fill(tokens_.begin() + length, tokens_.end(), 0);
  tokens_.resize(length);
  in_prompt_ = false;
}

// The token before is run again for its logits.
void Sequence::mark_reply(int length) {
  const std::lock_guard lock(mutex_);
  cache_->mark_reply(length > 1 ? virtual_tokens() + length - 1 : 0);
}

// Only uncompressed tokens are copied, and only over such, so no output changes.
void Sequence::adopt_prefix() noexcept {
  if (pending() == 0 || unread() <= kLeastAdoptedGain) return;
  (void)guarded([this] {
    const Engine::Pause paused = engine_->pause();
    if (cache_->status().compressed) return;
    const Sequence* source = nullptr;
    std::unique_lock<std::mutex> source_lock;
    int best = held_ + kLeastAdoptedGain - 1;
    for (const Sequence* other : engine_->pool().sequences()) {
      if (other == this) continue;
      // One that is being saved could hold up the whole model.
      std::unique_lock lock(other->mutex_, std::try_to_lock);
      if (!lock || other->adapters().identity() != adapters().identity()) continue;
      // The shared draft could not learn the tokens without their states.
      if (guesser_ && (!other->guesser_ || &other->guesser_->weights() != &guesser_->weights())) continue;
      // The last token is left to give logits.
      const int offered = std::min(cache_->can_adopt(*other->cache_) - virtual_tokens(), size() - 1);
      if (offered < 0) continue;
      const int length = virtual_tokens() + shared_prefix(tokens().first(offered), other->tokens());
      if (length <= best) continue;
      best = length;
      source = other;
      source_lock = std::move(lock);
    }
    if (source == nullptr) return;
    retired_.reset();
    cache_->adopt(*source->cache_, best);
    if (guesser_) guesser_->adopt(*source->guesser_, best);
    held_ = best;
  });
}

}  // namespace kinglet::runtime
