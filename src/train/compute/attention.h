// Causal attention over whole sequences, in floats, and its gradients. It keeps no weights between the two
// directions, so its memory grows with the length and not with the square of it.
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
  // `gradient` is that of the output. `out` is overwritten with those of the inputs.
  void backward(const graph::AttentionShape& shape, std::span<const Span> spans, const Inputs& inputs,
                Rows gradient, const Inputs& out) const;

 private:
  ComputeContext compute_;
  std::vector<Pages> scratch_;  // by worker
  Pages shares_;                // each query head's part of the keys' gradients, and of the values'
};

}  // namespace kinglet::train
