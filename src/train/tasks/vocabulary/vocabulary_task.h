// Vocabulary extension: trains new tokens' embedding and LM head rows, with the model frozen.
#pragma once

#include "train/gradient_task.h"

namespace kinglet::train {

std::unique_ptr<GradientTask> vocabulary_task(const std::shared_ptr<runtime::Engine>& engine,
                                              std::span<const std::string> texts,
                                              const VocabularyOptions& options, const Progress& progress);

}  // namespace kinglet::train
