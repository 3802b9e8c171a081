#include "train/gradient_task.h"

namespace kinglet::train {

TaskSpec GradientTask::spec() const {
  TaskSpec spec = task_spec();
  spec.persistent_bytes += (has_variance_ ? 4 : 3) * spec.key.weight_bytes;
  spec.working_bytes += spec.key.weight_bytes;
  return spec;
}

void GradientTask::initialize() {
  learning_rate_ = task_spec().learning_rate;
  optimizer_.average = optimizer_.weights = initial_weights();
  optimizer_.momentum.resize(optimizer_.weights.size());
  optimizer_.variance.resize(has_variance_ ? optimizer_.weights.size() : 0);
}

std::span<float> GradientTask::scratch() {
  scratch_.resize(optimizer_.weights.size());
  return scratch_;
}

StepLoss GradientTask::step(Cursor& cursor, const StepInfo& info, Report report) {
  step_number_ = info.number;
  std::ranges::fill(scratch(), 0.0F);
  const StepLoss loss = compute_gradient(cursor, optimizer_.weights, scratch_, report);
  return std::isfinite(loss.loss) && update(optimizer_, scratch_) ? loss : StepLoss{NAN};
}

void GradientTask::release_memory() {
  scratch_ = std::vector<float>();
  release_workspace();
}

std::vector<StateSection> GradientTask::state() {
  std::vector<StateSection> sections = {float_section("weights", optimizer_.weights),
                                        float_section("average", optimizer_.average),
                                        float_section("momentum", optimizer_.momentum)};
  if (has_variance_) sections.push_back(float_section("variance", optimizer_.variance));
  return sections;
}

}  // namespace kinglet::train
