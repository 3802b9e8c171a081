// The scheduler: continuous batching with chunked prefill. A step admits sequences within the memory budget,
// divides one pass's rows among them, runs it and commits. It runs on the caller's thread, and keeps nothing
// between steps.
#pragma once

#include <span>

#include "runtime/sequence.h"

namespace kinglet::runtime {

class Scheduler {
 public:
  // One batched pass: `at` gives each of `count` sequences, or null to skip one. Those that do not fit in
  // memory wait. Returns false if it was stopped, and then none has advanced.
  static bool step(std::size_t count, FunctionRef<Sequence*(std::size_t)> at, FunctionRef<bool()> stop = {});
  static bool step(Sequence& sequence, FunctionRef<bool()> stop = {});
  // Runs all pending tokens, unless it is stopped.
  static bool run(Sequence& sequence, FunctionRef<bool()> stop = {});
  // Appends and runs tokens, and writes the logits after each: [tokens][vocabulary].
  static void score(Sequence& sequence, std::span<const Token> tokens, float* logits);

 private:
  using Outputs = Sequence::Outputs;
  struct Member {
    Sequence* sequence;
    int rows;
  };
  class Admission;

  static void allocate_rows(std::span<Member> members, bool contended);
  // `outputs` is for one member.
  static bool run_step(std::span<Member> members, FunctionRef<bool()> stop, Outputs outputs);
  static bool run_admitted(std::span<Member> members, FunctionRef<bool()> stop, Outputs outputs);
};

}  // namespace kinglet::runtime
