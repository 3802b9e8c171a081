// New tokens' rows, packed to stand beside one model's embedding and head.
#pragma once

#include "base/pages.h"
#include "graph/modules.h"
#include "vocabulary/pack.h"

namespace kinglet::vocabulary {

class ExtraRows {
 public:
  ExtraRows(const graph::Graph& graph, const graph::Weights& weights, int count);
  static std::size_t bytes(const graph::Graph& graph, const graph::Weights& weights, int count);

  // Tokens that are only read get logits that are never sampled.
  void set(const kernels::Kernels& path, const TokenRows& numbers);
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
