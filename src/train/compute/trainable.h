// What is trained, as the network meets it.
#pragma once

#include "train/compute/compute_context.h"

namespace kinglet::train {

class Trainable {
 public:
  virtual ~Trainable() = default;

  virtual bool adapts(graph::WeightId weight) const = 0;
  // Adds to a linear layer's output.
  virtual void forward(graph::WeightId /*weight*/, int /*rows*/, Rows /*input*/, Rows /*output*/) {}
  // Takes its own gradients, and adds to those of the input.
  virtual void backward(graph::WeightId weight, int rows, Rows input, Rows output_gradient,
                        Rows input_gradient) = 0;

  // The first layer's input at a virtual token, and the way back, for those that have any.
  virtual const float* virtual_input(int /*position*/) const { return nullptr; }
  virtual void add_virtual_gradient(int /*position*/, const float* /*gradient*/) {}
};

// For when only the first layer's input learns.
class Frozen final : public Trainable {
 public:
  bool adapts(graph::WeightId /*weight*/) const override { return false; }
  void backward(graph::WeightId /*weight*/, int /*rows*/, Rows /*input*/, Rows /*output_gradient*/,
                Rows /*input_gradient*/) override {}
};

}  // namespace kinglet::train
