// Learning new tokens' rows, with the model frozen.
#pragma once

#include "train/subject.h"

namespace kinglet::train {

std::unique_ptr<Subject> vocabulary_subject(const std::shared_ptr<runtime::Engine>& engine,
                                            std::span<const std::string> texts,
                                            const VocabularyOptions& options, const Progress& progress);

}  // namespace kinglet::train
