// Causal attention over whole sequences, in floats, forward and backward. Backward recomputes the attention
// probabilities a block of queries at a time, so memory is linear in the length and not quadratic.
#pragma once

#include <span>
#include <vector>

#include "base/pages.h"
#include "train/compute/batch.h"
#include "train/compute/compute_context.h"

namespace kinglet::train {

class Attention {
 public:
  explicit Attention(const ComputeContext& compute);
  static std::size_t bytes(const ComputeContext& compute);

  struct Inputs {
    Rows queries;
    Rows keys;
    Rows values;
  };

  void forward(const graph::AttentionShape& shape, std::span<const Span> spans, const Inputs& inputs,
               Rows out) const;
  // `gradient` is the output's. `out` is overwritten with the inputs' gradients.
  void backward(const graph::AttentionShape& shape, std::span<const Span> spans, const Inputs& inputs,
                Rows gradient, const Inputs& out) const;

 private:
  ComputeContext compute_;
  std::vector<Pages> scratch_;  // by worker
  Pages head_grads_;            // each query head's key and value gradients, before their sum over a group
};

}  // namespace kinglet::train
