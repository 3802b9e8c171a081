// The scheduler: continuous batching with chunked prefill. A step admits sequences within the memory budget,
// divides one pass's rows among them, runs it and commits. It runs on the caller's thread, and keeps nothing
// between steps.
#pragma once

#include <span>

#include "runtime/verification.h"

namespace kinglet::runtime {

class Scheduler {
 public:
  // An offer of draft rows, in place of the decode rows of up to kMaxRows sequences. It gets the admitted
  // pass, and returns false if it was stopped.
  using DraftOffer = FunctionRef<bool(Verification&)>;

  // One batched pass: `at` gives each of `count` sequences, or null to skip one. Those that do not fit in
  // memory wait. Returns false if it was stopped, and then none has advanced. Takes up `offer` unless one
  // must prefill, as after an eviction.
  static bool step(std::size_t count, FunctionRef<Sequence*(std::size_t)> at, FunctionRef<bool()> stop = {},
                   DraftOffer offer = {});
  static bool step(Sequence& sequence, FunctionRef<bool()> stop = {}, DraftOffer offer = {});
  // Runs all pending tokens, unless it is stopped.
  static bool run(Sequence& sequence, FunctionRef<bool()> stop = {});
  // Appends and runs tokens, and writes the logits after each: [tokens][vocabulary].
  static void score(Sequence& sequence, std::span<const Token> tokens, float* logits);
  // Lends `body` a pass for rows that follow all of the sequence's tokens, and that are never committed. It
  // gets how many positions they may take, which may be fewer than were asked for. Returns false, without
  // calling it, if the sequence must first prefill or wait for memory.
  static bool lend_pass(Sequence& sequence, int positions, FunctionRef<void(PassLock&, int positions)> body);
  // One pass through the first `layers`, for a cache whose memory is reserved outside the pool's accounts.
  // `row_at` gives the next rows by offset, up to `pending`. Returns how many it ran.
  static int prefill(Engine& engine, cache::Cache& cache, int layers, int pending,
                     FunctionRef<graph::Row(int)> row_at);
};

}  // namespace kinglet::runtime
