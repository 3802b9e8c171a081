// Learning a reward model from pairs: a head alone, or a head and LoRA.
#pragma once

#include "train/subject.h"

namespace kinglet::train {

std::unique_ptr<Subject> reward_subject(const std::shared_ptr<runtime::Engine>& engine,
                                        std::span<const Preference> preferences,
                                        const RewardOptions& options);

}  // namespace kinglet::train
