// One session's draft head (the shared draft). Like EAGLE, it drafts from the target model's hidden states:
// it captures them in each pass, and keeps a KV slot for each of the latest tokens. Callers hold the model's
// lock, except to discard state.
#pragma once

#include <span>
#include <vector>

#include "graph/executor.h"
#include "speculative/draft_cache.h"
#include "speculative/draft_file.h"
#include "speculative/draft_graph.h"
#include "speculative/draft_tree.h"
#include "speculative/shortlist.h"

namespace kinglet::speculative {

class DraftHead final : public graph::HiddenStateHook {
 public:
  // Borrows both. `pass_rows` is the most positions that it captures between two calls to commit().
  DraftHead(const Target& target, const Weights& weights, int pass_rows);
  static std::size_t bytes(const Target& target, const Shape& shape, int pass_rows);

  const Weights& weights() const { return weights_; }
  bool wants(int depth) const override;
  void on_hidden_state(int depth, int position, const float* state) override;
  void move_captured(int from, int to);  // for a row of a tree: see graph::Row::skipped
  // Adds the captured positions [first, end) to its KV cache, once their tokens are accepted.
  void commit(int first, int end);
  void truncate(int position);
  // Replaces its state with that of `other`, of the same draft, for the positions before `end`.
  void copy_prefix(const DraftHead& other, int end);
  void free_scratch() const;

  // Whether the last committed position is the one before this.
  bool can_draft_from(int position) const { return has_state_ && cache_.end() == position; }
  // Drafts the token after `tokens`, which end with the node's path. It must have drafted for the node's
  // parent in this round, and can_draft_from() must hold for the root. `state` is the shared layers' output
  // for the last token.
  Candidates draft(std::span<const Token> tokens, const DraftNode& node, const float* state, bool use_lookup);

 private:
  std::byte* captured(int position, int tap) const;
  void commit_chunk(int first, int count);
  void run(int rows, graph::ValueId first, graph::ValueId last);

  Target target_;
  const Weights& weights_;
  const Shape& shape_;
  int pass_rows_;
  Pages captured_;
  DraftGraph graph_;
  graph::Weights graph_weights_;
  graph::Executor executor_;
  std::vector<float> state_;  // the draft's hidden state for the last committed position
  bool has_state_ = false;
  std::vector<float> node_states_;  // the same for each node of the tree
  DraftCache cache_;
  graph::LayerStates states_;
  Shortlist shortlist_;
};

}  // namespace kinglet::speculative
