// Training's working memory, and one batch's forward pass, loss and backward pass. It holds the engine's
// lock, and releases it after each layer so that sessions can run.
#pragma once

#include "runtime/engine.h"
#include "train/compute/network.h"
#include "train/compute/next_token_loss.h"

namespace kinglet::train {

ComputeContext compute_context_of(runtime::Engine& engine, int capacity);

// Gets the fraction of the work that is done, while the engine is unlocked. It may throw.
using Report = FunctionRef<void(double done)>;

// The engine's lock, for work of several `parts`. Sessions run between them.
class TrainingLock {
 public:
  // Without a `report`, the work cannot be cancelled.
  explicit TrainingLock(runtime::Engine& engine, Report report = {}, int parts = 1);
  void end_part();

 private:
  runtime::PassRunner::ExclusiveLock lock_;
  Report report_;
  int parts_;
  int done_ = 0;
};

class Workspace {
 public:
  // What to compute for a batch.
  struct Job {
    Trainable* trainable = nullptr;  // null: the base model, forward only
    bool with_gradient = false;      // runs backward, into `trainable`
    bool stops_at_head = false;      // with that, only `output_hook` gets a gradient
    bool with_lm_loss = true;        // the next-token loss on the batch's targets
    Rows extra_gradients{};          // see NextTokenLoss
    // Called with the head's input, after that loss. It may change the gradient, and use the workers.
    FunctionRef<void(Rows output, Rows gradient)> output_hook{};
  };

  // `compute` has the engine's workers, and all or part of its graph. Beyond bytes(), it reserves memory that
  // is to spare for activations, which backward then need not recompute.
  Workspace(runtime::Engine& engine, const ComputeContext& compute);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  static std::uint64_t bytes(const ComputeContext& compute);

  Loss run(const Batch& batch, const Job& job, Report report);
  Rows input_gradient() const { return network_.input_gradient(); }
  // Of each row with a target, in the last run.
  void for_each_loss(FunctionRef<void(int row, double nats)> visit) const { loss_.for_each_loss(visit); }
  int kept_layers() const { return kept_layers_; }

 private:
  int stages_;
  runtime::Engine& engine_;
  int kept_layers_;
  runtime::MemoryPool::OptionalReservation kept_activations_;
  Network network_;
  NextTokenLoss loss_;
};

}  // namespace kinglet::train
