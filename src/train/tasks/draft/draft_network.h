// The draft head's forward and backward pass over a whole batch. speculative::DraftHead is the inference
// version, for one draft token.
#pragma once

#include "speculative/attention.h"
#include "train/tasks/draft/draft_batch.h"
#include "train/tasks/draft/parameters.h"

namespace kinglet::train {

// Values, and the loss's gradient for each.
struct Activation {
  Rows value;
  Rows slope;
};

class DraftNetwork {
 public:
  // `capacity` is the maximum number of tokens in a batch.
  DraftNetwork(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
               const ReplyDataset& replies, int capacity);

  void set_weights(Parameters& weights);
  // `dropout` is the fraction of input channels that are zeroed; `seed` picks them.
  void forward(const DraftBatch& lesson, float dropout, std::uint64_t seed);
  // The gradients of outputs() and slots() must be set. It accumulates into those of slots().
  void backward(const DraftBatch& lesson, Parameters& gradient);

  const Activation& outputs() const { return outputs_; }  // by draft token
  const Activation& slots() const { return slots_; }      // by token
  speculative::Slots slots_for(const DraftBatch& lesson, const DraftBatch::Guess& guess) const;

 private:
  struct Linear {
    Activation in;
    Activation out;
    Packed forward{};
    Packed backward{};
  };

  // A pre-norm residual sublayer: the next one's stream is stream + f(norm(stream)).
  struct Branch {
    Activation stream;
    Activation normed;
    Activation wide;
    Activation mixed;
  };

  Activation make_flow(int width);
  void read_inputs(const DraftBatch& lesson, float dropout, std::uint64_t seed);
  void apply(int part, Span rows, const float* bias = nullptr);
  void backward_through(int part, Span rows);
  void normalise(const Activation& in, const Activation& out, Span rows);
  void normalise_back(const Activation& in, const Activation& out, Span rows, Rows beside);
  void forward_link(const DraftBatch& lesson, Span rows);
  void backward_link(const DraftBatch& lesson, Span rows);
  void attend_back(const DraftBatch& lesson, const Branch& branch, int guess, int worker) const;
  Activation state_of(const DraftBatch& lesson, const DraftBatch::Guess& guess) const;
  template <class Body>
  void for_each(Span rows, const Body& body) const;

  Gemm& gemm_;
  speculative::Shape shape_;
  const Statistics& statistics_;
  const ReplyDataset& replies_;
  int capacity_;
  RowArena tables_;
  Activation taps_;
  Activation memory_;
  Activation recalled_;  // its RMS norm
  Activation slots_;
  Activation token_;
  // Attention and then the MLP, for each block. The last entry is only the final norm.
  std::vector<Branch> branches_;
  Activation outputs_;
  Rows scratch_;                 // two for each worker
  std::vector<Linear> linears_;  // by speculative::Part
  std::vector<float> bias_;
};

}  // namespace kinglet::train
