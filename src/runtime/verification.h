// The pass of one round of speculative decoding: runs each sequence's pending token with a tree of draft
// tokens, and commits the path that sampling follows. A KV cache gets only as many as it has free slots for,
// so it never compresses a draft token.
#pragma once

#include <array>

#include "runtime/sequence.h"
#include "speculative/candidates.h"
#include "speculative/draft_tree.h"

namespace kinglet::runtime {

class Verification {
 public:
  // Receives the logits after the last token, and queues the next. Returns whether to continue.
  using OnLogits = FunctionRef<bool(std::span<const float> logits)>;

  struct Entry {
    Sequence* sequence = nullptr;  // with no draft tokens queued
    speculative::DraftTree tree{};
    OnLogits on_logits{};  // called for as long as it samples one of the tree's tokens
  };

  explicit Verification(PassLock& pass_lock) : pass_lock_(pass_lock) {}
  Verification(const Verification&) = delete;
  Verification& operator=(const Verification&) = delete;
  ~Verification();

  // The scheduler adds up to kMaxRows admitted sequences, each with one pending token.
  void admit(Sequence& sequence);
  int max_rows(const Sequence& sequence) const;  // 0 unless it was admitted

  // The shared draft's tokens after a node, whose path is queued behind the pending token.
  speculative::Candidates draft(Sequence& sequence, const speculative::DraftNode& node);
  // Cuts each tree to its max_rows(). They have at most kMaxRows in all. Returns false if it was stopped.
  bool run(std::span<Entry> entries, FunctionRef<bool()> stop);
  // After run(): a row's logits. The entries' rows are numbered end to end.
  std::span<const float> logits(int row) const { return pass_lock_.verification_logits(row); }

 private:
  struct Member {
    Sequence* sequence = nullptr;
    int max_rows = 0;
  };
  // The rows of an entry that sampling followed, by depth.
  struct Path {
    int first_row = 0;  // of the entry
    int length = 0;
    std::array<int, speculative::kMaxRows> nodes{};
  };

  void run_shared_layers(Sequence& sequence, const speculative::DraftTree& chain);
  void add_rows(const Entry& entry, int first_row, bool resumes);
  void commit(std::span<const Entry> entries, std::span<const Path> paths);

  PassLock& pass_lock_;
  std::array<Member, speculative::kMaxRows> members_;
  int member_count_ = 0;
  // The chain that last ran through the layers that a draft head shares, and its sequence.
  speculative::DraftTree shared_chain_;
  const Sequence* shared_sequence_ = nullptr;
};

}  // namespace kinglet::runtime
