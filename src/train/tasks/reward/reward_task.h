// Learning a reward model from pairs: a head alone, or a head and LoRA.
#pragma once

#include "train/task.h"

namespace kinglet::train {

std::unique_ptr<Task> reward_task(const std::shared_ptr<runtime::Engine>& engine,
                                  std::span<const Preference> preferences, const RewardOptions& options);

}  // namespace kinglet::train
