// A Task whose weights are one flat array of floats, which an optimizer updates from their whole gradient.
#pragma once

#include "train/compute/optimizer.h"
#include "train/task.h"

namespace kinglet::train {

class GradientTask : public Task {
 public:
  TaskSpec spec() const final;
  void initialize() override;
  StepLoss step(Cursor& cursor, const StepInfo& info, Report report) final;
  Bytes latest() const final { return std::as_bytes(std::span(optimizer_.average)); }
  HeldOut evaluate_latest(Report report) final {
    return held_out_loss(optimizer_.average, scratch(), report);
  }
  double evaluate_baseline(Report report) final { return held_out_loss({}, scratch(), report).loss; }
  void release_memory() final;
  std::vector<StateSection> state() override;

  virtual TaskSpec task_spec() const = 0;  // whose bytes exclude the arrays of weights
  virtual std::vector<float> initial_weights() const = 0;
  // Runs forward and backward on the batch at `cursor`, and advances it. `gradient` starts as zeros.
  virtual StepLoss compute_gradient(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                                    Report report) = 0;
  // Empty `weights` mean the baseline. Others are quantized first, as in their file. `scratch` has their
  // size, for that.
  virtual HeldOut held_out_loss(std::span<const float> weights, std::span<float> scratch, Report report) = 0;

 protected:
  explicit GradientTask(bool has_variance = true) : has_variance_(has_variance) {}

  // Returns false, and changes nothing, if the gradient is not finite.
  virtual bool update(OptimizerState& state, std::span<float> gradient) {
    return adam_update(state, gradient, learning_rate_, step_number_, penalty());
  }
  virtual Penalty penalty() const { return {}; }
  virtual void release_workspace() = 0;

  int step_number() const { return step_number_; }  // from 1
  std::span<const float> variance() const { return optimizer_.variance; }
  std::span<float> scratch();

 private:
  bool has_variance_;
  float learning_rate_ = 0;
  int step_number_ = 1;
  OptimizerState optimizer_;
  std::vector<float> scratch_;  // working memory: the gradient, or weights to evaluate
};

}  // namespace kinglet::train
