// Runs the draft head's graph on a training batch, forward and backward. A chain's steps run in turn, since
// each starts from the state of the one before.
#pragma once

#include "graph/executor.h"
#include "speculative/attention.h"
#include "speculative/trained/draft_graph.h"
#include "train/tasks/draft/draft_batch.h"
#include "train/tasks/draft/parameters.h"

namespace kinglet::train {

// Values, and the loss's gradient for each.
struct Activation {
  Rows value;
  Rows grad;
};

class DraftNetwork {
 public:
  // `capacity` is the maximum number of tokens in a batch.
  DraftNetwork(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
               const ReplyDataset& replies, int capacity);

  void set_weights(const Parameters& weights);  // borrows the bias
  // `dropout` is the fraction of input channels that are zeroed; `seed` picks them.
  void forward(const DraftBatch& batch, float dropout, std::uint64_t seed);
  // The gradients of outputs() and slots() must be set. It accumulates into those of slots().
  void backward(const DraftBatch& batch, const Parameters& gradient);

  Activation outputs() const { return activation(graph_.outputs); }  // by draft token
  Activation slots() const { return activation(graph_.slots); }      // by token
  speculative::Slots slots_for(const DraftBatch& batch, const DraftBatch::DraftToken& draft) const;

 private:
  Activation activation(graph::ValueId id) const { return {executor_.value(id), executor_.gradient(id)}; }
  graph::Request request_for(Span rows) const;
  void read_inputs(const DraftBatch& batch, float dropout, std::uint64_t seed);
  Activation previous_state(const DraftBatch& batch, int draft) const;

  Gemm& gemm_;
  speculative::Shape shape_;
  const Statistics& statistics_;
  const ReplyDataset& replies_;
  speculative::DraftGraph graph_;
  graph::Executor executor_;
  std::vector<PackedOperand> packed_;  // by speculative::Part
  graph::Weights weights_;
  std::vector<graph::LayerStates> states_;  // by exchange
  std::vector<graph::Row> rows_;            // by draft token. The first range's ops ignore their contents.
};

}  // namespace kinglet::train
