// A token sequence and its KV cache. The first done() tokens have been run and the rest are pending. The
// cache holds the adapters' virtual tokens (soft prompts) before them, but token counts here exclude those.
//
// The tokens are the source of truth. Unless its owner holds a Lease, any thread may evict part or all of a
// sequence's cache, or copy from it, under the memory pool's lock. The owner learns of an eviction only when
// it next runs or truncates the sequence, and the evicted tokens are then pending again.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "adapter/stack.h"
#include "runtime/engine.h"
#include "runtime/sequence_shape.h"
#include "runtime/thrash_guard.h"
#include "speculative/draft_head.h"

namespace kinglet::runtime {

constexpr int kMaxTokens = 100'000'000;

int shared_prefix(std::span<const Token> first, std::span<const Token> second);

class Sequence final : public Evictable {
 public:
  // Stops other threads from evicting or copying the cache and reading the tokens. Leases nest.
  class Lease {
   public:
    explicit Lease(const Sequence& sequence);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

   private:
    const Sequence& sequence_;
  };

  // A chat passes the length of its system prompt, and then logits are kept only during a reply.
  Sequence(std::shared_ptr<Engine> engine, const SessionOptions& options,
           std::optional<int> system_tokens = {});
  // A fork. Its cache starts out evicted if there is no room for it.
  Sequence(const Sequence& original);
  // A branch, for up to `tokens` after those of `trunk`, which has none pending and outlives it. It shares
  // the trunk's cache. It is aborted for good once it lacks memory or the trunk's cache changes.
  Sequence(const Sequence& trunk, int tokens);
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence();

  Engine& engine() const { return *engine_; }
  const SequenceShape& shape() const override { return shape_; }
  int context() const { return shape_.config.context; }
  int max_tokens() const { return shape_.config.is_full() ? context() - virtual_tokens() : kMaxTokens; }
  const adapter::Stack& adapters() const { return *adapters_; }
  int virtual_tokens() const { return shape_.virtual_tokens; }
  int virtual_done() const { return std::min(cache_length_, virtual_tokens()); }
  CacheStatus cache_status() const;
  std::span<const Token> tokens() const { return tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  int done() const { return cache_length_ - virtual_done(); }
  int pending() const { return size() - done(); }
  std::span<const float> logits() const;
  bool is_waiting() const { return is_waiting_; }  // the last step had no memory for it
  bool is_aborted() const { return is_aborted_; }

  // Refuses more than max_tokens(). Afterwards, growing to `length` allocates nothing.
  void check_length(std::size_t length) const;
  void reserve(std::size_t length);
  void queue(std::span<const Token> tokens);
  // Keeps the first `shared` tokens and their KV entries, and queues `rest`, already checked and reserved.
  void replace(int shared, std::span<const Token> rest);
  // Keeps `length` tokens, of which at most `done` stay in the cache, and erases all trace of the others.
  void truncate(int length, int done);
  // Makes the tokens after the first `length` as cheap to rewind as a reply: see Cache::mark_reply().
  void mark_reply(int length);
  // Prefix caching: copies KV entries for pending tokens from another sequence, if that saves enough prefill.
  void reuse_prefix() noexcept;

  // A cache that was compressed harder than its ceiling now requires is emptied, to be prefilled again. Every
  // step does this, except within a reply.
  void rebuild_if_overcompressed();
  // prepare_reply() may refuse or fail, but changes nothing that the owner can see.
  void prepare_reply();
  void begin_reply() noexcept;
  void end_reply() noexcept;
  // Whether the cache has compressed since the last take_new_compression(), which then returns its budget.
  bool has_new_compression() const { return has_new_compression_; }
  std::optional<std::uint64_t> take_new_compression();

  // For a sequence with no shared draft. The hook is borrowed, and forks do not inherit it.
  void set_hook(graph::HiddenStateHook* hook) { hook_ = hook; }
  void pin_system_prompt(int tokens);
  void set_cache_budget(std::uint64_t bytes);
  // Returns whether the adapters changed. If so, all tokens are pending again.
  bool set_adapters(std::span<const ScaledAdapter> adapters);

  // A round of speculation starts with one pending token, and ends with verify() or keep_draft_tokens(0).
  // With a shared draft, the engine lock is held for the whole round.
  const DraftOptions& draft_options() const { return draft_options_; }
  // Returns how many rows fit. Call it before draft_token(), under a lease that lasts for the round. 0 ends
  // the round: the sequence needs a plain step first.
  int begin_speculation(PassLock& pass_lock);
  bool can_draft() const { return draft_head_ && draft_head_->can_draft_from(cache_length_); }
  Drafter::Guess draft_token(PassLock& pass_lock);
  void keep_draft_tokens(int count);  // of those that have been queued
  // Receives the logits after the last token, and queues the next. Returns whether to continue.
  using OnLogits = FunctionRef<bool(std::span<const float> logits)>;
  // Runs the pending token and the draft tokens in one pass, and calls `on_logits` for as long as it samples
  // the draft token. Returns false if it was stopped.
  bool verify(PassLock& pass_lock, FunctionRef<bool()> stop, OnLogits on_logits);
  double draft_seconds() const { return draft_seconds_; }  // spent updating the draft head's KV cache

  // No other thread changes the cache during `body`. It is shorter than done() if it has been evicted.
  void with_cache(FunctionRef<void(const cache::Cache&)> body) const;

  struct Saved {
    const format::Container& file;
    std::vector<Token>& tokens;  // checked
    int processed;               // with the virtual tokens
    int cached;                  // how many of those the file's cache holds
    int system_tokens;
    std::span<const float> logits;  // if there are any
    bool has_new_compression;
    FunctionRef<void(Bytes)> on_consumed;      // see Cache::load()
    MemoryPool::TempReservation& reservation;  // for the file's cache
  };
  // Changes nothing, and does not move from the tokens, unless Cache::load() succeeds.
  bool load(const Saved& saved);

 private:
  friend class Scheduler;

  std::uint64_t used_bytes() const override { return cache_->status().bytes; }
  std::uint64_t evict_to(std::uint64_t bytes) override;
  void free_scratch() override;

  // Where the logits after each token from `first` on go.
  struct Outputs {
    float* logits;
    int first;
  };

  MemoryPool& pool() const { return engine_->pool(); }
  int pending_rows() const {
    return virtual_tokens() + size() - cache_length_;
  }  // the rows that are still to run
  bool is_decoding() const { return pending() == 1 && done() > 0 && !in_prefill_; }
  bool is_compressed() const { return cache_->compression().budget > 0; }
  std::span<float> logits_buffer() const {
    return {logits_.as<float>(), static_cast<std::size_t>(shape_.vocabulary)};
  }
  void drop_logits();

  // sequence_cache.cpp
  void open_account(bool holds_logits);
  void close_account() noexcept;
  void copy_logits(const Sequence& original);
  static std::unique_ptr<cache::Cache> empty_cache(const SequenceShape& shape, std::uint64_t bytes);
  SequenceShape shape_with(int system_tokens) const;
  void reshape(const SequenceShape& shape, bool clears_cache = false);

  // sequence_memory.cpp. These need a lease, and from register_step() on the engine lock too.
  bool sync_evictions();  // true if there was one
  void hold_logits();
  std::uint64_t resident(int tokens, std::uint64_t budget) const;
  bool is_overcompressed(std::uint64_t ceiling) const;
  void rebuild();
  void register_step(bool in_lockstep, int further_rows);
  std::uint64_t shrink_to_ceiling();  // returns the ceiling
  bool claim_memory();
  bool claim_branch_memory();
  void resize(std::uint64_t bytes);
  int ensure_free_slots();  // compresses if there are none

  graph::Row row_at(int position, Outputs outputs);
  int shared_layers() const;
  void run_shared_layers(PassLock& pass_lock);
  void commit_to_draft_head(int first);  // the positions run from `first` on
  // Adds its next pending rows to a pass. Afterwards commit_rows() keeps them, or else takes them back.
  void begin_rows(PassLock& pass_lock, int rows, Outputs outputs);
  void commit_rows(PassLock& pass_lock, int rows, bool has_run);

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<const adapter::Stack> adapters_;
  DraftOptions draft_options_;
  SequenceShape shape_;  // changed under the pool's lock
  mutable MemoryPool::Account account_{this};

  // An eviction changes these.
  std::unique_ptr<cache::Cache> cache_;
  // The cache from before a change of adapters. Unmapping a long one would take most of that call's time, so
  // it is freed when its successor is first used.
  std::unique_ptr<cache::Cache> retired_cache_;
  std::unique_ptr<speculative::DraftHead> draft_head_;  // made when it is first needed
  std::uint64_t cache_bytes_ = 0;                       // the budget that the cache is laid out for
  std::uint64_t evictions_ = 0;

  const Sequence* trunk_ = nullptr;
  std::uint64_t trunk_evictions_ = 0;
  graph::HiddenStateHook* hook_ = nullptr;
  int shared_layer_rows_ = 0;  // rows cached beyond `cache_length_`, for the shared layers alone
  double draft_seconds_ = 0;
  std::vector<Token> tokens_;
  int cache_length_ = 0;   // ignoring evictions that sync_evictions() has not seen
  int replay_to_ = 0;      // its length before them
  int needed_tokens_ = 0;  // its length once the current request is done
  ThrashGuard thrash_guard_;
  bool in_prefill_ = false;  // the last pass left some tokens pending
  bool in_reply_ = false;
  bool is_waiting_ = false;
  bool is_aborted_ = false;
  bool has_new_compression_ = false;
  bool keeps_logits_;
  Pages logits_;
  int logits_length_ = 0;  // how many tokens the logits follow; 0: there are none
};

}  // namespace kinglet::runtime
