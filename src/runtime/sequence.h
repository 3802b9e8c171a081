// Tokens, and what each layer remembers of them. The first `done` have been run and the rest are pending.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/engine.h"

namespace kinglet::runtime {

// SessionOptions with its defaults filled in.
struct SequenceShape {
  cache::Design design;
  int pinned = 0;
  std::uint64_t cache_bytes = 0;

  // A default context or cache budget shrinks to fit `room` bytes, if it can.
  SequenceShape(Engine& engine, const SessionOptions& options, std::uint64_t room);

  std::uint64_t bytes(const Engine& engine) const;  // with the logits and a reply
};

class Sequence {
 public:
  Sequence(std::shared_ptr<Engine> engine, const SessionOptions& options);

  Engine& engine() const { return *engine_; }
  const SequenceShape& shape() const { return shape_; }
  CacheStatus cache_status() const { return cache_->status(); }
  std::span<const Token> tokens() const { return tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  int done() const { return cache_->length(); }
  int pending() const { return size() - done(); }
  std::span<const float> logits() const;

  // Refuses an unknown id, and tokens that leave less than `spare` of the context free.
  void check(std::span<const Token> tokens, int spare) const;
  void queue(std::span<const Token> tokens);
  // Takes checked tokens in place of its own, and keeps the work on the prefix that they share.
  void replace(std::span<const Token> tokens);
  // Keeps `length` tokens, of which at most `done` stay run.
  void truncate(int length, int done);

  // One pass for several sequences: `at` gives each of `count`, or null for one to leave out. Returns false
  // if it was stopped, and then none has advanced.
  static bool step(std::size_t count, FunctionRef<Sequence*(std::size_t)> at, FunctionRef<bool()> stop = {});
  // Runs all that are pending, unless it is stopped.
  bool run(FunctionRef<bool()> stop = {});
  // Appends and runs tokens, and writes the logits after each: [tokens][vocabulary].
  void score(std::span<const Token> tokens, float* logits);

 private:
  graph::Row row(int position, float* logits) const;

  std::shared_ptr<Engine> engine_;
  SequenceShape shape_;
  Budget::Share share_;
  std::unique_ptr<cache::Cache> cache_;
  std::vector<Token> tokens_;
  std::vector<float> logits_;
};

}  // namespace kinglet::runtime
