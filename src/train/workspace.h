// The working memory of training, and its turns on the model: a batch goes in, and a loss comes out.
#pragma once

#include "runtime/engine.h"
#include "train/network.h"
#include "train/next_token_loss.h"

namespace kinglet::train {

Machine machine_of(runtime::Engine& engine, int capacity);

class Workspace {
 public:
  // Told the share of the work that is done, while the engine is free. It may throw.
  using Report = FunctionRef<void(double done)>;

  Workspace(runtime::Engine& engine, int capacity);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  static std::uint64_t bytes(const Machine& machine);

  // `trainable` may be null, for the model alone.
  Loss measure(const Batch& batch, Trainable* trainable, Report report);
  // Also gives `trainable` the gradients of the mean loss.
  Loss learn(const Batch& batch, Trainable& trainable, Report report);

 private:
  Loss run(const Batch& batch, Trainable* trainable, bool learns, Report report);

  runtime::Engine& engine_;
  Products products_;
  Network network_;
  NextTokenLoss loss_;
};

}  // namespace kinglet::train
