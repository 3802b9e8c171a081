// The hooks through which Network runs trainable parameters, such as LoRA, and gives them their gradients.
#pragma once

#include "train/compute/compute_context.h"

namespace kinglet::train {

// As it is, it adapts no layer: for training only the input embeddings.
class Trainable : public graph::TrainableLinears {
 public:
  bool adapts(graph::WeightId /*weight*/) const override { return false; }
  void backward(graph::WeightId /*weight*/, int /*rows*/, Rows /*input*/, Rows /*output_gradient*/,
                Rows /*input_gradient*/) override {}
  // For prompt tuning: a virtual token's embedding, and the backward hook for it.
  virtual const float* virtual_input(int /*position*/) const { return nullptr; }
  virtual void add_virtual_gradient(int /*position*/, const float* /*gradient*/) {}
};

}  // namespace kinglet::train
