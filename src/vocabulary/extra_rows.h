// The embedding and LM head rows of a vocabulary pack's new tokens, packed to match one model's matrices.
#pragma once

#include "base/pages.h"
#include "graph/modules.h"
#include "vocabulary/pack.h"

namespace kinglet::vocabulary {

class ExtraRows {
 public:
  ExtraRows(const graph::Graph& graph, const graph::Weights& weights, int count);
  static std::size_t bytes(const graph::Graph& graph, const graph::Weights& weights, int count);

  // Input-only tokens get logits so low that they are never sampled.
  void set(const kernels::Kernels& path, const TokenRows& rows);
  // The weights then borrow from this.
  void attach(const graph::Graph& graph, graph::Weights& weights) const;

 private:
  tensor::Matrix inputs_;
  tensor::Matrix outputs_;
  Pages input_panels_;
  Pages output_panels_;
  std::vector<float> biases_;
};

}  // namespace kinglet::vocabulary
