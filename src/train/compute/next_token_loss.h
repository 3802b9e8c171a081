// The LM head fused with cross-entropy, a chunk of the vocabulary at a time: full logits would take more
// memory than all of a small model's layers.
#pragma once

#include <span>
#include <vector>

#include "kinglet/types.h"
#include "train/compute/quantized_linear.h"

namespace kinglet::train {

struct Loss {
  double nats = 0;
  std::uint64_t tokens = 0;

  double mean() const { return nats / static_cast<double>(tokens); }
};

class NextTokenLoss {
 public:
  static constexpr int kPartTokens = 1024;

  NextTokenLoss(const ComputeContext& compute, QuantizedLinear& products);
  static std::size_t bytes(const ComputeContext& compute);
  int parts() const { return parts_of(head().matrix) + parts_of(head().extra_outputs); }

  // The loss over the rows that have a target (at least one). Unless empty, `gradient` gets the mean loss's
  // gradient for `hidden`, and `extra_gradients` that for the new tokens' logits. `on_chunk` is called after
  // each chunk.
  Loss measure(std::span<const Token> targets, Rows hidden, Rows gradient, FunctionRef<void()> between,
               Rows extra_gradients = {});

 private:
  // One row's online softmax. Exponentials are relative to the largest logit so far.
  struct Tally {
    int row;
    Token target;
    float top = kernels::kNothing;
    float target_logit = 0;
    double total = 0;
  };

  static int parts_of(const tensor::Matrix& matrix) { return (matrix.rows + kPartTokens - 1) / kPartTokens; }
  void add_part(int first, Rows hidden, bool with_gradient, Rows extra_logits);
  void write_gradient(int index, float* out) const;
  void write_extra_gradients(int index, float* logits) const;
  const graph::Weight& head() const { return compute_.weights[compute_.graph.head()]; }

  ComputeContext compute_;
  QuantizedLinear& products_;
  Pages floats_;
  Rows logits_;
  Rows pulls_;  // the head's rows except the target's, summed with weights exp(logit - max_logit)
  std::vector<Tally> tallies_;
};

}  // namespace kinglet::train
