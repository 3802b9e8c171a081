// A token sequence and its KV cache. The first done() tokens have been run and the rest are pending. The
// cache holds the adapters' virtual tokens (soft prompts) before them, but token counts here exclude those.
//
// The tokens are the source of truth, and only the sequence's owner changes them. The cache may be evicted at
// any time. The owner learns of that when it next runs or truncates the sequence, and the evicted tokens are
// then pending again.
#pragma once

#include "runtime/sequence_cache.h"

namespace kinglet::runtime {

constexpr int kMaxTokens = 100'000'000;

class Sequence {
 public:
  // A chat passes the length of its system prompt, and then logits are kept only during a reply.
  Sequence(std::shared_ptr<Engine> engine, const SessionOptions& options,
           std::optional<int> system_tokens = {});
  // A fork. Its cache starts out evicted if there is no room for it.
  Sequence(const Sequence& original);
  // A branch, for up to `tokens` after those of `trunk`, which has none pending and outlives it. It shares
  // the trunk's cache. It is aborted for good once it lacks memory or the trunk's cache changes.
  Sequence(const Sequence& trunk, int tokens);
  Sequence& operator=(const Sequence&) = delete;

  Engine& engine() const { return *engine_; }
  SequenceCache& cache() { return cache_; }
  const SequenceCache& cache() const { return cache_; }
  const SequenceShape& shape() const { return cache_.shape(); }
  const adapter::Stack& adapters() const { return *inputs_.adapters; }
  const DraftOptions& draft_options() const { return inputs_.draft; }
  int context() const { return shape().config.context; }
  int max_tokens() const {
    return shape().config.is_full() ? context() - shape().virtual_tokens : kMaxTokens;
  }

  std::span<const Token> tokens() const { return inputs_.tokens; }
  int size() const { return static_cast<int>(inputs_.tokens.size()); }
  int done() const { return cache_.done(); }
  int pending() const { return size() - done(); }
  std::span<const float> logits() const { return cache_.logits(); }

  // Refuses more than max_tokens(). Afterwards, growing to `length` allocates nothing.
  void check_length(std::size_t length) const;
  void reserve(std::size_t length);
  void queue(std::span<const Token> tokens);
  void unqueue(int length);  // keeps that many tokens, and erases the others, which are all pending
  // Keeps the first `shared` tokens and their KV entries, and queues `rest`, already checked and reserved.
  void replace(int shared, std::span<const Token> rest);
  // Keeps `length` tokens, of which at most `done` stay in the cache, and erases all trace of the others.
  void truncate(int length, int done);

  // Returns whether the adapters changed. If so, all tokens are pending again.
  bool set_adapters(std::span<const ScaledAdapter> adapters);
  // Changes nothing, and does not move from `tokens`, unless Cache::load() succeeds. They are checked.
  bool load(std::vector<Token>& tokens, const SequenceCache::Saved& saved);

 private:
  std::shared_ptr<Engine> engine_;
  SequenceInputs inputs_;
  SequenceCache cache_;
};

}  // namespace kinglet::runtime
