// The trainable weights of vocabulary extension: each row's offset from its initial value, scaled so that one
// learning rate suits all. Each table has one more row, an offset that all of its tokens share.
#pragma once

#include "train/compute/batch.h"
#include "train/tasks/vocabulary/initialization.h"

namespace kinglet::train {

class RowDeltas {
 public:
  // `hidden_stats` describes the head's input. The output rows train on that input standardized, since its
  // mean would otherwise limit their learning rate.
  RowDeltas(const ComputeContext& compute, Token first, vocabulary::TokenRows initial,
            ChannelStats hidden_stats);
  static std::size_t size(const graph::Graph& graph, int tokens, bool input_only);

  vocabulary::TokenRows token_rows(std::span<const float> weights) const;  // quantized as in a file

  // These add to `gradient`. The second uses the workers, and overwrites `scratch`, which is as large as
  // `states`.
  void add_input_gradient(const Batch& batch, Rows embedding_gradient, std::span<float> gradient) const;
  void add_output_gradient(int rows, Rows states, Rows logit_grads, Rows scratch,
                           std::span<float> gradient) const;

 private:
  std::size_t table_size() const { return (tokens_ + 1) * width_; }

  ComputeContext compute_;
  Token first_;
  vocabulary::TokenRows initial_;
  ChannelStats hidden_stats_;
  std::size_t width_;
  std::size_t tokens_;
  float input_scale_;
  float output_scale_;
};

}  // namespace kinglet::train
