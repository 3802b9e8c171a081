// The hooks through which Network runs trainable parameters, such as LoRA, and gives them their gradients.
#pragma once

#include "train/compute/compute_context.h"

namespace kinglet::train {

class Trainable : public graph::TrainableLinears {
 public:
  // For prompt tuning: a virtual token's embedding, and the backward hook for it.
  virtual const float* virtual_input(int /*position*/) const { return nullptr; }
  virtual void add_virtual_gradient(int /*position*/, const float* /*gradient*/) {}
};

// Adapts no layer: for training only the input embeddings.
class Frozen final : public Trainable {
 public:
  bool adapts(graph::WeightId /*weight*/) const override { return false; }
  void backward(graph::WeightId /*weight*/, int /*rows*/, Rows /*input*/, Rows /*output_gradient*/,
                Rows /*input_gradient*/) override {}
};

}  // namespace kinglet::train
