// Vocabulary packs and reward models for the small random models, and the data behind them.
#pragma once

#include "support/models.h"

namespace kinglet::testing {

// Lines of a few words that the small tokenizers spell badly.
std::string foreign_text(int lines, unsigned seed = 1);
// A reply that names a wren beats one that names a crow.
std::vector<Preference> bird_preferences(int count, unsigned seed = 1);

// Steps until it has finished.
Trainer finished(Result<Trainer> created);
// All that it has learnt.
std::string checkpoint_of(const Trainer& trainer);

// Briefly trained, once in each test program.
std::filesystem::path vocabulary_path(const std::string& name, bool input_only = false);
std::filesystem::path reward_path(const std::string& name, int rank = 0);

}  // namespace kinglet::testing
