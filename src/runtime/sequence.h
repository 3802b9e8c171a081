// Tokens, and the cache that remembers them. The first `done` have been run and the rest are pending. The
// cache holds the adapters' virtual tokens before them, but no count of tokens here includes those.
//
// Besides its owner, other threads resize a sequence's cache and copy from it. They pause the engine and then
// take its mutex. So the owner needs only one of the two to make a change, and neither to read the tokens.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "adapter/stack.h"
#include "draft/guesser.h"
#include "runtime/engine.h"
#include "runtime/sequence_shape.h"

namespace kinglet::runtime {

constexpr int kMostTokens = 100'000'000;

int shared_prefix(std::span<const Token> first, std::span<const Token> second);

class Sequence {
 public:
  Sequence(const std::shared_ptr<Engine>& engine, const SessionOptions& options, int system_tokens = 0)
      : Sequence(engine->pause(), engine, options, system_tokens) {}
  Sequence(const Sequence& original);
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence();

  Engine& engine() const { return *engine_; }
  const SequenceShape& shape() const { return shape_; }
  int context() const { return shape_.design.context; }
  int most_tokens() const { return shape_.design.is_full() ? context() - virtual_tokens() : kMostTokens; }
  const adapter::Stack& adapters() const { return *adapters_; }
  int virtual_tokens() const { return shape_.virtual_tokens; }
  int virtual_done() const { return std::min(held_, virtual_tokens()); }
  CacheStatus cache_status() const;
  std::span<const Token> tokens() const { return tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  int done() const { return held_ - virtual_done(); }
  int pending() const { return size() - done(); }
  std::span<const float> logits() const;

  // Refuses more than most_tokens(). Afterwards, growing to `length` allocates nothing.
  void check_length(std::size_t length) const;
  void reserve(std::size_t length);
  void queue(std::span<const Token> tokens);
  // Keeps the first `shared` tokens and the work on them, and goes on with `rest`, checked and reserved for.
  void replace(int shared, std::span<const Token> rest);
  // Keeps `length` tokens, of which at most `done` stay run, and no trace of the others.
  void truncate(int length, int done);
  // All tokens after the first `length` are as easily taken back as a reply: see Cache::mark_reply().
  void mark_reply(int length);
  // Copies the work on its pending tokens from another sequence, if one has clearly more of it.
  void adopt_prefix() noexcept;

  // For a sequence with no shared draft. It is borrowed, and not copied.
  void set_listener(graph::Listener* listener) { listener_ = listener; }
  void pin_system_prompt(int tokens);
  void set_cache_budget(std::uint64_t bytes);
  // Returns whether they differ from the last ones. Then all tokens are pending.
  bool set_adapters(std::span<const ScaledAdapter> adapters);

  // One pass for several sequences: `at` gives each of `count`, or null for one to leave out. Returns false
  // if it was stopped, and then none has advanced.
  static bool step(std::size_t count, FunctionRef<Sequence*(std::size_t)> at, FunctionRef<bool()> stop = {});
  // Runs all that are pending, unless it is stopped.
  bool run(FunctionRef<bool()> stop = {});
  // Appends and runs tokens, and writes the logits after each: [tokens][vocabulary].
  void score(std::span<const Token> tokens, float* logits);

  // A round of speculation starts with one pending token, and ends with verify() or keep_guesses(0). The
  // shared draft's rounds hold one turn throughout.
  const DraftOptions& draft_options() const { return draft_; }
  int make_room(Engine::Turn& turn);  // for how many rows; before any guess of the shared draft's
  bool can_guess() const { return guesser_ && guesser_->can_guess_from(held_); }
  Drafter::Guess guess(Engine::Turn& turn);
  void keep_guesses(int count);  // of those that have been queued
  // Is given the logits after the last token, and queues the next. Returns whether it wants more.
  using Take = FunctionRef<bool(std::span<const float> logits)>;
  // Runs the pending token and the guesses. `take` goes on for as long as it picks what was guessed. Returns
  // false if it was stopped.
  bool verify(Engine::Turn& turn, FunctionRef<bool()> stop, Take take);
  double draft_seconds() const { return draft_seconds_; }  // that the shared draft has spent on its slots

  // No other thread changes the cache during `body`.
  void with_cache(FunctionRef<void(const cache::Cache&)> body) const;
  // Takes checked tokens, and their logits if there are any. `file`'s cache has the length `held`. It moves
  // from `tokens`, and pins the system prompt, only if Cache::load() succeeds.
  bool load(const format::Container& file, std::vector<Token>& tokens, int held, int system_tokens,
            std::span<const float> logits, FunctionRef<void(Bytes)> read);

  // For the thread that has paused the engine.
  std::uint64_t cache_bytes() const { return cache_bytes_; }
  void resize(std::uint64_t bytes);
  void free_scratch();

 private:
  struct Member {
    Sequence* sequence;
    int rows;
  };

  Sequence(const Engine::Pause& paused, std::shared_ptr<Engine> engine, const SessionOptions& options,
           int system_tokens);

  int unread() const { return virtual_tokens() + size() - held_; }  // the rows that are still to run
  bool is_decoding() const { return pending() == 1 && done() > 0 && !in_prompt_; }
  std::unique_ptr<cache::Cache> empty_cache() const;
  SequenceShape shape_with(int system_tokens) const;
  void reshape(const SequenceShape& shape);
  // The shape stays only if `pin` says that the cache has taken its pinned count.
  bool reshape(const SequenceShape& shape, FunctionRef<bool()> pin);
  void drop_logits();
  graph::Row row_at(int position, float* all_logits);
  int shared_layers() const;
  void peek(Engine::Turn& turn);
  void tell_draft(int first);  // of the positions that have been run since this one
  static void share_rows(std::span<Member> members, bool contended);
  // With `all_logits`, for one member, the logits after each of its tokens go there.
  static bool pass(Engine::Turn& turn, std::span<Member> members, FunctionRef<bool()> stop,
                   float* all_logits = nullptr);

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<const adapter::Stack> adapters_;
  DraftOptions draft_;
  SequenceShape shape_;
  mutable std::mutex mutex_;
  std::unique_ptr<cache::Cache> cache_;
  // The cache from before a change of adapters. Unmapping a long one would take most of that call's time, so
  // it goes when its successor is first used.
  std::unique_ptr<cache::Cache> retired_;
  std::unique_ptr<draft::Guesser> guesser_;
  graph::Listener* listener_ = guesser_.get();
  int peeked_ = 0;  // rows that the cache holds beyond `held_`, for the shared layers alone
  double draft_seconds_ = 0;
  std::uint64_t cache_bytes_ = 0;
  std::vector<Token> tokens_;
  int held_ = 0;            // the cache's length
  bool in_prompt_ = false;  // the last pass left some tokens pending
  std::vector<float> logits_;
  int logits_length_ = 0;  // of the tokens that they follow; 0: there are none
};

}  // namespace kinglet::runtime
