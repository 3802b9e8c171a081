// Vocabulary packs and reward models for the small random models, and their training data.
#pragma once

#include "support/models.h"

namespace kinglet::testing {

// Lines of a few words that the small tokenizers split into many tokens.
std::string foreign_text(int lines, unsigned seed = 1);
// A reply that names a wren beats one that names a crow.
std::vector<Preference> bird_preferences(int count, unsigned seed = 1);

// Steps the trainer until it has finished.
Trainer train_to_end(Result<Trainer> created);
// The bytes of the trainer's checkpoint, which hold its whole state.
std::string checkpoint_of(const Trainer& trainer);

// These files are trained briefly, once per test program.
std::filesystem::path vocabulary_path(const std::string& name, bool input_only = false);
std::filesystem::path reward_path(const std::string& name, int rank = 0);

}  // namespace kinglet::testing
