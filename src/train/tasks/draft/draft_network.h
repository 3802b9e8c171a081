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
  Rows grad;
};

class DraftNetwork {
 public:
  // `capacity` is the maximum number of tokens in a batch.
  DraftNetwork(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
               const ReplyDataset& replies, int capacity);

  void set_weights(Parameters& weights);
  // `dropout` is the fraction of input channels that are zeroed; `seed` picks them.
  void forward(const DraftBatch& batch, float dropout, std::uint64_t seed);
  // The gradients of outputs() and slots() must be set. It accumulates into those of slots().
  void backward(const DraftBatch& batch, Parameters& gradient);

  const Activation& outputs() const { return outputs_; }  // by draft token
  const Activation& slots() const { return slots_; }      // by token
  speculative::Slots slots_for(const DraftBatch& batch, const DraftBatch::DraftToken& draft) const;

 private:
  struct Linear {
    Activation in;
    Activation out;
    PackedOperand forward{};
    PackedOperand backward{};
  };

  // A pre-norm residual sublayer: the next one's stream is stream + f(norm(stream)).
  struct Sublayer {
    Activation stream;
    Activation normed;
    Activation projected;
    Activation inner;
  };

  Activation make_activation(int width);
  void read_inputs(const DraftBatch& batch, float dropout, std::uint64_t seed);
  void linear_forward(int part, Span rows, const float* bias = nullptr);
  void linear_backward(int part, Span rows);
  void normalize(const Activation& in, const Activation& out, Span rows);
  void normalize_backward(const Activation& in, const Activation& out, Span rows, Rows residual_grad);
  void forward_step(const DraftBatch& batch, Span rows);
  void backward_step(const DraftBatch& batch, Span rows);
  void attention_backward(const DraftBatch& batch, const Sublayer& sublayer, int draft, int worker) const;
  Activation previous_state(const DraftBatch& batch, const DraftBatch::DraftToken& draft) const;
  template <class Body>
  void for_each(Span rows, const Body& body) const;

  Gemm& gemm_;
  speculative::Shape shape_;
  const Statistics& statistics_;
  const ReplyDataset& replies_;
  int capacity_;
  RowArena arena_;
  Activation taps_;
  Activation memory_;
  Activation memory_normed_;  // its RMS norm
  Activation slots_;
  Activation token_;
  // Attention and then the MLP, for each block. The last entry is only the final norm.
  std::vector<Sublayer> sublayers_;
  Activation outputs_;
  Rows scratch_;                 // two for each worker
  std::vector<Linear> linears_;  // by speculative::Part
  std::vector<float> bias_;
};

}  // namespace kinglet::train
