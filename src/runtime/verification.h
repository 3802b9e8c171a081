// The pass of one round of speculative decoding: runs a sequence's pending token with a tree of draft tokens,
// and commits the path that sampling follows. The KV cache gets only as many as it has free slots for, so it
// never compresses a draft token.
#pragma once

#include "runtime/sequence.h"
#include "speculative/draft_tree.h"

namespace kinglet::runtime {

class Verification {
 public:
  // Receives the logits after the last token, and queues the next. Returns whether to continue.
  using OnLogits = FunctionRef<bool(std::span<const float> logits)>;

  // The scheduler makes one, for an admitted sequence with one pending token.
  Verification(Sequence& sequence, PassLock& pass_lock, int free_slots);
  Verification(const Verification&) = delete;
  Verification& operator=(const Verification&) = delete;
  ~Verification() { cache_.begin(0); }

  int max_rows() const { return max_rows_; }
  // The shared draft's token after the pending one and the draft tokens that are queued behind it.
  Drafter::Guess draft_token();
  // Needs no draft tokens queued. If draft_token() was used, `tree` starts with those that were. Calls
  // `on_logits` for as long as it samples one of the tree's tokens. Returns false if it was stopped.
  bool run(speculative::DraftTree tree, FunctionRef<bool()> stop, OnLogits on_logits);

 private:
  int shared_layers() const;
  void run_shared_layers(const speculative::DraftTree& chain);
  void commit(const speculative::DraftTree& tree, std::span<const int> path);

  Sequence& sequence_;
  SequenceCache& cache_;
  PassLock& pass_lock_;
  int max_rows_;
  int shared_layer_rows_ = 0;  // rows that have run through the layers that the draft head shares
};

}  // namespace kinglet::runtime
