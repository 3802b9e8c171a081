// The interface between the training loop and what it trains: a flat array of weights, their loss and
// gradient, and the file that they are written to.
#pragma once

#include <filesystem>

#include "base/error.h"
#include "format/evaluation.h"
#include "train/checkpoint.h"
#include "train/compute/lora.h"
#include "train/compute/workspace.h"

namespace kinglet::train {

using Report = Workspace::Report;

// A progress callback for the `index`th of `count` equal parts of the work that `report` covers.
inline auto sub_progress(Report report, std::size_t index, std::size_t count) {
  return [=](double done) { report((static_cast<double>(index) + done) / static_cast<double>(count)); };
}

template <class Number>
void require_within(const char* name, Number value, Number min, Number max) {
  if (!(value >= min && value <= max))  // NOLINT(readability-simplify-boolean-expr): NaN must fail
    fail(ErrorCode::kInvalidArgument, "{} must be from {} to {}, not {}", name, min, max, value);
}

// Validates the options that all tasks share.
inline void check_steps_and_rate(int steps, float learning_rate) {
  require_within("the steps", steps, 0, 1'000'000'000);
  require_within("the learning rate", learning_rate, 0.0F, 1.0F);
}

struct TaskSpec {
  CheckpointKey key;
  std::size_t batches_per_epoch = 0;
  int steps = 0;  // 0: until the held-out loss stops falling
  float learning_rate = 0;
  std::uint64_t persistent_bytes = 0;  // this and the next exclude the arrays of weights
  std::uint64_t working_bytes = 0;
  std::uint64_t self_reserved_bytes = 0;  // what the task reserves by itself while it works
  // If false, the latest weights count as the best, whatever the noise in the held-out loss.
  bool can_overfit = true;
};

struct StepLoss {
  double loss = 0;
  std::uint64_t tokens = 0;
};

// A call that takes a `report` may allocate the working memory. `report` may throw to cancel the call, which
// loses no state.
class Task {
 public:
  virtual ~Task() = default;

  virtual TaskSpec spec() const = 0;
  virtual std::vector<float> initial_weights() const = 0;
  // Runs forward and backward on the batch at `cursor`, and advances it. `gradient` starts as zeros.
  virtual StepLoss compute_gradient(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                                    Report report) = 0;
  // Empty `weights` mean the base model. Others are quantized first, as in their file. `scratch` has their
  // size, for that.
  virtual double held_out_loss(std::span<const float> weights, std::span<float> scratch, Report report) = 0;
  virtual void write(const std::filesystem::path& path, std::span<const float> weights,
                     const format::Evaluation& evaluation, Report report) = 0;
  virtual format::FileKind file_kind() const = 0;
  virtual void release_memory() = 0;  // frees the working memory

  virtual const LoraShape* adapter_shape() const { return nullptr; }
  // A reward model's margins on the pairs whose features are cached, by index in the data.
  virtual std::map<std::size_t, double> cached_margins(std::span<const float> /*weights*/) const {
    return {};
  }
  // Checkpoint sections for state that is slow to recompute. restore() changes nothing if it fails.
  virtual void save(format::ContainerWriter& /*checkpoint*/) const {}
  virtual void restore(const format::Container& /*checkpoint*/) {}
};

}  // namespace kinglet::train
