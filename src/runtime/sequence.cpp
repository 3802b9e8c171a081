#include "runtime/sequence.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/open_adapter.h"

namespace kinglet::runtime {
namespace {

using Lease = SequenceCache::Lease;

std::vector<Token> copy_with_capacity(std::span<const Token> tokens, int capacity) {
  std::vector<Token> copy;
  copy.reserve(std::max<std::size_t>(tokens.size(), capacity));
  copy.assign(tokens.begin(), tokens.end());
  return copy;
}

}  // namespace

Sequence::Sequence(std::shared_ptr<Engine> engine, const SessionOptions& options,
                   std::optional<int> system_tokens)
    : engine_(std::move(engine)),
      inputs_{make_stack(*engine_, options.adapters), options.draft},
      cache_(*engine_, inputs_, options, system_tokens) {
  const Lease lease(cache_);
  inputs_.tokens.reserve(context());
}

Sequence::Sequence(const Sequence& original)
    : engine_(original.engine_),
      inputs_{original.inputs_.adapters, original.inputs_.draft,
              copy_with_capacity(original.tokens(), original.context())},
      cache_(inputs_, original.cache_) {}

// A branch has no shared draft: that would need a copy of its cache.
Sequence::Sequence(const Sequence& trunk, int tokens)
    : engine_(trunk.engine_),
      inputs_{trunk.inputs_.adapters, {.lookup = trunk.inputs_.draft.lookup}, trunk.inputs_.tokens},
      cache_(inputs_, trunk.cache_, tokens) {}

void Sequence::check_length(std::size_t length) const {
  if (length <= static_cast<std::size_t>(max_tokens())) return;
  if (!shape().config.is_full()) {
    fail(ErrorCode::kTooLarge, "a session takes at most {} tokens, but this needs {}. Start a new one.",
         with_commas(kMaxTokens), with_commas(length));
  }
  fail(
      ErrorCode::kContextFull,
      "the context holds {} tokens, but this needs {}. Shorten it, or allow a larger context or a cache that "
      "compresses.",
      with_commas(max_tokens()), with_commas(length));
}

void Sequence::reserve(std::size_t length) {
  check_length(length);
  if (length <= inputs_.tokens.capacity()) return;
  const Lease lease(cache_);
  inputs_.tokens.reserve(std::max(length, 2 * inputs_.tokens.capacity()));
}

void Sequence::queue(std::span<const Token> tokens) {
  const std::size_t length = inputs_.tokens.size() + tokens.size();
  check_length(length);
  engine_->check_tokens(tokens);
  std::vector<Token> copy;
  if (length >
      inputs_.tokens.capacity()) {  // `tokens` may be a view of inputs_.tokens, about to be reallocated
    copy.assign(tokens.begin(), tokens.end());
    tokens = copy;
    reserve(length);
  }
  const Lease lease(cache_);
  for (const Token token : tokens) inputs_.tokens.push_back(token);
}

void Sequence::unqueue(int length) {
  if (length == size()) return;
  const Lease lease(cache_);
  std::fill(inputs_.tokens.begin() + length, inputs_.tokens.end(), 0);
  inputs_.tokens.resize(length);
}

void Sequence::replace(int shared, std::span<const Token> rest) {
  const bool needs_last = rest.empty() && shared > 0 && (shared < size() || logits().empty());
  truncate(shared, needs_last ? shared - 1 : shared);
  const Lease lease(cache_);
  inputs_.tokens.insert(inputs_.tokens.end(), rest.begin(), rest.end());
}

void Sequence::truncate(int length, int done) {
  if (inputs_.draft.drafter && length < size()) inputs_.draft.drafter->forget(length);
  const Lease lease(cache_);
  cache_.rewind(done);
  unqueue(length);
}

bool Sequence::set_adapters(std::span<const ScaledAdapter> adapters) {
  std::shared_ptr<const adapter::Stack> stack = make_stack(*engine_, adapters);  // outlives the pool's lock
  SequenceShape shape = cache_.shape();
  shape.set_adapters(virtual_tokens_of(adapters), bytes_of(adapters));
  if (shape.config.is_full() && size() > context() - shape.virtual_tokens) {
    fail(ErrorCode::kContextFull,
         "a context of {} has no room for {} tokens and the adapters' {} virtual ones. Drop some tokens "
         "first.",
         with_commas(context()), with_commas(size()), with_commas(shape.virtual_tokens));
  }
  const bool differ = stack->identity() != inputs_.adapters->identity();
  const Lease lease(cache_);
  cache_.reshape(shape, differ);
  inputs_.adapters.swap(stack);
  return differ;
}

bool Sequence::load(std::vector<Token>& tokens, const SequenceCache::Saved& saved) {
  if (inputs_.draft.drafter) inputs_.draft.drafter->forget(shared_prefix(inputs_.tokens, tokens));
  return cache_.load(saved, [&] { inputs_.tokens = std::move(tokens); });
}

}  // namespace kinglet::runtime
