// One session's draft head. Like EAGLE, it drafts from the target model's hidden states: it captures them in
// each pass, and keeps a slot for each of the latest tokens. This is what all kinds share: the draft that
// Kinglet trains (trained/) and those that it imports (imported/). Callers hold the model's lock,
// except to discard state.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/executor.h"
#include "speculative/draft_cache.h"
#include "speculative/draft_tree.h"
#include "speculative/shortlist.h"

namespace kinglet::speculative {

class DraftHead;

// An open draft, which its sessions' heads share.
class DraftModel {
 public:
  struct Layout {
    const graph::Graph* graph = nullptr;
    graph::Weights weights{};
    int hidden = 0;             // the target's hidden size
    std::vector<int> depths{};  // of the hidden states that it reads, ascending
    int shared_layers = 0;      // the target's first layers, which each draft token runs through
    int window = 0;             // how many of the latest tokens' hidden states it reads
    int slot_floats = 0;        // what it keeps for each of those
    int node_floats = 0;        // and for each node of a tree
  };

  DraftModel() = default;
  DraftModel(const DraftModel&) = delete;
  DraftModel& operator=(const DraftModel&) = delete;
  virtual ~DraftModel() = default;

  const Layout& layout() const { return layout_; }
  // `pass_rows` is the most positions that the head captures between two calls to commit().
  virtual std::unique_ptr<DraftHead> make_head(const Target& target, int pass_rows) const = 0;
  std::size_t head_bytes(const Target& target, int pass_rows) const;

 protected:
  virtual std::size_t own_head_bytes(const Target& target) const = 0;  // beyond those of any DraftHead

  Layout layout_;
};

class DraftHead : public graph::HiddenStateHook {
 public:
  static constexpr int kChunkRows = 16;  // rows committed in one batch

  struct Request {
    std::span<const Token> tokens;  // they end with the node's path
    const DraftNode& node;
    const float* input;  // the shared layers' output for the last token, or else its embedding
    const graph::LayerStates& target_states;
    bool use_lookup;
  };

  const DraftModel& model() const { return model_; }
  // The first position whose hidden states it needs, in a text of this length. The last token may be pending.
  int first_needed(int length) const { return length - 1 - layout().window; }
  bool wants(int depth) const final;
  void on_hidden_state(int depth, int position, const float* state) final;
  void move_captured(int from, int to);  // for a row of a tree: see graph::Row::skipped
  // Adds the captured positions from `first` on to its cache, once their tokens are accepted.
  void commit(int first, std::span<const Token> tokens);
  void truncate(int position);
  // Replaces its state with that of `other`, of the same draft, for the positions before `end`.
  void copy_prefix(const DraftHead& other, int end);
  void free_scratch() const;

  // Whether the last committed position is the one before this.
  bool can_draft_from(int position) const { return cache_.end() == position && has_state(); }
  // Drafts the token after a node. It must have drafted for the node's parent in this round, and
  // can_draft_from() must hold for the root.
  virtual Candidates draft(const Request& request) = 0;

 protected:
  DraftHead(const Target& target, const DraftModel& model, int pass_rows);  // borrows both

  virtual bool has_state() const = 0;  // of the last committed position
  virtual void commit_chunk(int first, std::span<const Token> tokens) = 0;
  virtual void copy_state(const DraftHead& /*other*/) {}
  virtual void wipe() = 0;  // whatever else it holds of deleted tokens

  const DraftModel::Layout& layout() const { return model_.layout(); }
  std::byte* captured(int position, int tap) const;
  float* node_state(int node) { return &node_states_[node * layout().node_floats]; }
  // Runs the ops from `first` to `last` for consecutive positions.
  void run(int position, int rows, const graph::LayerStates& states, graph::ValueId first,
           graph::ValueId last);

  Target target_;
  graph::Executor executor_;
  DraftCache cache_;

 private:
  const DraftModel& model_;
  int pass_rows_;
  Pages captured_;
  std::vector<float> node_states_;
};

}  // namespace kinglet::speculative
