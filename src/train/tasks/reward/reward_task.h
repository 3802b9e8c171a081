// Trains a reward model on preference pairs: a linear head on the model's first layers, with or without LoRA.
#pragma once

#include "train/gradient_task.h"

namespace kinglet::train {

std::unique_ptr<GradientTask> reward_task(const std::shared_ptr<runtime::Engine>& engine,
                                          std::span<const Preference> preferences,
                                          const RewardOptions& options);

}  // namespace kinglet::train
