// The working memory of training, and its turns on the model: a batch goes in, and a loss comes out.
#pragma once

#include "runtime/engine.h"
#include "train/compute/network.h"
#include "train/compute/next_token_loss.h"

namespace kinglet::train {

ComputeContext compute_context_of(runtime::Engine& engine, int capacity);

class Workspace {
 public:
  // Told the share of the work that is done, while the engine is free. It may throw.
  using Report = FunctionRef<void(double done)>;

  // What a batch is run for.
  struct Job {
    Trainable* trainable = nullptr;  // null: the model alone, which cannot learn
    bool learns = false;             // then `trainable` gets the gradients
    bool predicts = true;            // whether there is a loss on the batch's targets
    Rows extra_gradients{};          // see NextTokenLoss
    // Is shown the head's input, after that loss. It may change the gradient, and use the workers.
    FunctionRef<void(Rows output, Rows gradient)> judge{};
  };

  // The machine has the engine's workers, and all or part of its graph.
  Workspace(runtime::Engine& engine, const ComputeContext& compute);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  static std::uint64_t bytes(const ComputeContext& compute);

  Loss run(const Batch& batch, const Job& job, Report report);
  Rows input_gradient() const { return network_.input_gradient(); }

 private:
  int stages_;
  runtime::Engine& engine_;
  QuantizedLinear products_;
  Network network_;
  NextTokenLoss loss_;
};

}  // namespace kinglet::train
