// What has been computed from a sequence's tokens: the KV cache, the draft head's cache and the logits, with
// their account in the memory pool. Unless its owner holds a Lease, any thread may evict part or all of it,
// or copy from it, under the pool's lock.
//
// sequence_cache.cpp creates and reshapes it, sequence_memory.cpp accounts for it, and sequence_rows.cpp
// fills it.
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

int shared_prefix(std::span<const Token> first, std::span<const Token> second);

// All that a cache is computed from. The owner changes it only under a Lease.
struct SequenceInputs {
  std::shared_ptr<const adapter::Stack> adapters;
  DraftOptions draft;
  std::vector<Token> tokens{};
};

class SequenceCache final : public Evictable {
 public:
  // Stops other threads from evicting or copying the cache and reading the inputs. Leases nest.
  class Lease {
   public:
    explicit Lease(const SequenceCache& cache);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

   private:
    const SequenceCache& leased_;
  };

  // As Sequence's constructors. Each borrows `inputs`.
  SequenceCache(Engine& engine, const SequenceInputs& inputs, const SessionOptions& options,
                std::optional<int> system_tokens);
  SequenceCache(const SequenceInputs& inputs, const SequenceCache& original);
  SequenceCache(const SequenceInputs& inputs, const SequenceCache& trunk, int tokens);
  SequenceCache(const SequenceCache&) = delete;
  SequenceCache& operator=(const SequenceCache&) = delete;
  ~SequenceCache();

  const SequenceShape& shape() const override { return shape_; }
  // Of what its contents depend on besides the model and the tokens: the adapters' identity, inverted under
  // LongRoPE's long factors.
  std::uint64_t identity() const;
  CacheStatus status() const;
  int virtual_done() const { return std::min(cache_length_, virtual_tokens()); }
  int done() const { return cache_length_ - virtual_done(); }
  std::span<const float> logits() const;
  bool is_waiting() const { return is_waiting_; }  // the last step had no memory for it
  bool is_aborted() const { return is_aborted_; }
  // No other thread changes the cache during `body`. It is shorter than done() if it has been evicted.
  void read(FunctionRef<void(const cache::Cache&)> body) const;

  // For the owner.

  void rewind(int done);  // to at most that many tokens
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

  // See Row::top_logits_only. It lasts until end_reply().
  void set_top_logits_only(bool value) { top_logits_only_ = value; }
  bool top_logits_only() const { return top_logits_only_; }
  // For a sequence with no shared draft. The hook is borrowed, and forks do not inherit it.
  void set_hook(graph::HiddenStateHook* hook) { hook_ = hook; }
  void pin_system_prompt(int tokens);
  void set_budget(std::uint64_t bytes);
  void reshape(const SequenceShape& shape, bool clears_cache = false);

  struct Saved {
    const format::Container& file;
    int processed;  // with the virtual tokens
    int cached;     // how many of those the file's cache holds
    int system_tokens;
    std::span<const float> logits;  // if there are any
    bool has_new_compression;
    FunctionRef<void(Bytes)> on_consumed;      // see Cache::load()
    MemoryPool::TempReservation& reservation;  // for the file's cache
  };
  // Changes nothing unless Cache::load() succeeds. It then calls `set_inputs`, under a lease.
  bool load(const Saved& saved, FunctionRef<void()> set_inputs);

  // For the scheduler. From register_step() on, these need a lease and the engine lock.

  int pending_rows() const { return virtual_tokens() + size() - cache_length_; }
  bool is_decoding() const { return pending() == 1 && done() > 0 && !in_prefill_; }
  bool in_reply() const { return in_reply_; }
  bool is_starved() const { return thrash_guard_.is_starved(); }
  const MemoryPool::Account& account() const { return account_; }
  void clear_waiting() { is_waiting_ = false; }
  void register_step(bool in_lockstep, int further_rows);
  std::uint64_t shrink_to_ceiling();  // returns the ceiling
  bool claim_memory();
  int ensure_free_slots();  // compresses if there are none

  // A pass begins some positions after the committed ones. Afterwards it commits the first few, and the
  // others leave no trace. Calling begin() again changes their count.
  void begin(int positions);
  graph::Row row_at(int offset) const;  // for the token at that position, if there is one, and with no output
  void commit(PassLock& pass_lock, int positions);
  void end_plain_pass();  // whose last pending token, if it ran, wrote to logits_buffer()
  void end_verification() { thrash_guard_.note_none_pending(); }
  std::span<float> logits_buffer() const {
    return {logits_.as<float>(), static_cast<std::size_t>(shape_.vocabulary)};
  }
  speculative::DraftHead* draft_head() const { return draft_head_.get(); }  // null without a shared draft
  bool can_draft() const { return draft_head_ && draft_head_->can_draft_from(cache_length_); }
  double draft_seconds() const { return draft_seconds_; }  // spent updating the draft head's KV cache

 private:
  std::uint64_t used_bytes() const override { return cache_->status().bytes; }
  std::uint64_t evict_to(std::uint64_t bytes) override;
  void free_scratch() override;

  MemoryPool& pool() const { return engine_->pool(); }
  int size() const { return static_cast<int>(inputs_.tokens.size()); }
  int pending() const { return size() - done(); }
  int virtual_tokens() const { return shape_.virtual_tokens; }
  bool is_compressed() const { return cache_->compression().budget > 0; }
  void drop_logits();

  void open_account(bool holds_logits);
  void close_account() noexcept;
  void copy_logits(const SequenceCache& original);
  static std::unique_ptr<cache::Cache> empty_cache(const SequenceShape& shape, std::uint64_t bytes);
  SequenceShape shape_with(int system_tokens) const;

  bool sync_evictions();  // true if there was one
  void hold_logits();
  std::uint64_t resident(int tokens, std::uint64_t budget) const;
  bool is_overcompressed(std::uint64_t ceiling) const;
  void rebuild();
  bool claim_own_memory();
  bool claim_branch_memory();
  void resize(std::uint64_t bytes);

  Engine* engine_;
  const SequenceInputs& inputs_;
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

  const SequenceCache* trunk_ = nullptr;
  std::uint64_t trunk_evictions_ = 0;
  graph::HiddenStateHook* hook_ = nullptr;
  double draft_seconds_ = 0;
  int cache_length_ = 0;   // committed, and ignoring evictions that sync_evictions() has not seen
  int replay_to_ = 0;      // its length before them
  int needed_tokens_ = 0;  // its length once the current request is done
  ThrashGuard thrash_guard_;
  bool in_prefill_ = false;  // the last pass left some tokens pending
  bool in_reply_ = false;
  bool top_logits_only_ = false;
  bool is_waiting_ = false;
  bool is_aborted_ = false;
  bool has_new_compression_ = false;
  bool keeps_logits_;
  Pages logits_;
  int logits_length_ = 0;  // how many tokens the logits follow; 0: there are none
};

}  // namespace kinglet::runtime
