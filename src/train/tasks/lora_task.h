// What the tasks that train an adapter share: its shape and file, and going on from an earlier adapter.
#pragma once

#include "train/gradient_task.h"

namespace kinglet::train {

class LoraTask : public GradientTask {
 public:
  TaskSpec task_spec() const final;
  std::vector<float> initial_weights() const final;
  HeldOut held_out_loss(std::span<const float> weights, std::span<float> scratch, Report report) final;
  adapter::QuantizedTensors to_adapter(Bytes weights, int steps) const final;
  void write(const std::filesystem::path& path, Bytes weights, const format::Evaluation& evaluation,
             Report report) final;
  format::FileKind file_kind() const final;

 protected:
  struct Method {
    float rate;  // LoRA's default. A soft prompt's is a multiple of it.
    // Times the tokens in a batch. A Laplace approximation gives 1, but a diagonal misses the correlations.
    float penalty_factor;
    float chat_share;  // of the data
  };

  LoraTask(runtime::Engine& engine, const TrainerOptions& options, const Method& method);

  // The settings, counts and bytes of the data and the loss.
  virtual TaskSpec data_spec() const = 0;
  virtual std::size_t batches_per_epoch() const = 0;
  virtual std::vector<Token> prompt_candidates() const = 0;  // for a new soft prompt's embeddings
  // Empty `weights` mean the model alone.
  virtual double mean_held_out_loss(std::span<const float> weights, Report report) = 0;

  Penalty penalty() const final;
  void release_workspace() override { workspace_.reset(); }

  const ComputeContext& compute() const { return compute_; }
  const LoraShape& shape() const { return shape_; }
  int max_sequence() const { return compute_.capacity - shape_.virtual_tokens(); }
  int virtual_tokens_with(std::span<const float> weights) const {
    return weights.empty() ? 0 : shape_.virtual_tokens();
  }
  std::span<const float> earlier() const { return earlier_; }  // empty without TrainerOptions::from
  const adapter::Importance::Runs& earlier_runs() const { return earlier_runs_; }
  Workspace& workspace() { return workspace_ ? *workspace_ : workspace_.emplace(engine_, compute_); }
  // Forward with `weights`, which may be empty, and backward into `gradient` unless that is.
  Loss run(const Batch& batch, std::span<const float> weights, std::span<float> gradient, Report report,
           FunctionRef<void(Rows output, Rows gradient)> output_hook = {});

 private:
  float batches_seen(int steps) const;

  runtime::Engine& engine_;
  TrainerOptions options_;  // without `from`, which only replay needs to keep open
  Method method_;
  ComputeContext compute_;
  LoraShape shape_;
  std::uint64_t earlier_identity_ = 0;
  std::vector<float> earlier_;
  std::vector<float> importance_;  // of `earlier_`, if its file had it
  adapter::Importance::Runs earlier_runs_;
  std::optional<Workspace> workspace_;
};

}  // namespace kinglet::train
