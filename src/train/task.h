// What a run trains: a flat list of weights, their loss, and the file that they become.
#pragma once

#include <filesystem>

#include "base/error.h"
#include "format/evaluation.h"
#include "train/checkpoint.h"
#include "train/compute/lora.h"
#include "train/compute/workspace.h"

namespace kinglet::train {

using Report = Workspace::Report;

// For the `index`th of `count` equal parts of some work.
inline auto part_of(Report report, std::size_t index, std::size_t count) {
  return [=](double done) { report((static_cast<double>(index) + done) / static_cast<double>(count)); };
}

template <class Number>
void require_within(const char* name, Number value, Number least, Number most) {
  if (!(value >= least && value <= most))  // NOLINT(readability-simplify-boolean-expr): NaN must fail
    fail(ErrorCode::kInvalidArgument, "{} must be from {} to {}, not {}", name, least, most, value);
}

// The options that every kind has.
inline void check_steps_and_rate(int steps, float learning_rate) {
  require_within("the steps", steps, 0, 1'000'000'000);
  require_within("the learning rate", learning_rate, 0.0F, 1.0F);
}

struct TaskSpec {
  CheckpointKey origin;
  std::size_t batches_in_pass = 0;
  int steps = 0;  // 0: until the held-out loss stops falling
  float learning_rate = 0;
  std::uint64_t lasting_bytes = 0;  // both without the lists of weights
  std::uint64_t working_bytes = 0;
  std::uint64_t own_bytes = 0;  // that the subject reserves itself while it works
  bool can_overfit =
      true;  // if not, the latest weights are the best, whatever chance does to the held-out loss
};

struct StepLoss {
  double loss = 0;
  std::uint64_t tokens = 0;
};

// Any call that has a `report` may take up the working memory, and may be ended by it with nothing lost.
class Task {
 public:
  virtual ~Task() = default;

  virtual TaskSpec outline() const = 0;
  virtual std::vector<float> start() const = 0;
  // From the batch at `cursor`, which it moves on. `gradient` starts as zeros.
  virtual StepLoss learn(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                         Report report) = 0;
  // No weights mean the model alone. Others count as rounded for their file. `spare` has their size.
  virtual double held_out_loss(std::span<const float> weights, std::span<float> spare, Report report) = 0;
  virtual void write(const std::filesystem::path& path, std::span<const float> weights,
                     const format::Evaluation& evaluation, Report report) = 0;
  virtual format::FileKind file_kind() const = 0;
  virtual void rest() = 0;  // frees the working memory

  virtual const LoraShape* adapter_shape() const { return nullptr; }
  // A reward model's margins on the pairs that it need not read again, by their places in the data.
  virtual std::map<std::size_t, double> known_margins(std::span<const float> /*weights*/) const { return {}; }
  // For what would take long to find again. restore() changes nothing if it fails.
  virtual void save(format::ContainerWriter& /*checkpoint*/) const {}
  virtual void restore(const format::Container& /*checkpoint*/) {}
};

}  // namespace kinglet::train
