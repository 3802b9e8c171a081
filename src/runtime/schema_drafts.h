// Draft tokens under a schema. Keys, enum values and punctuation leave the model little choice, so the
// grammar alone predicts them.
#pragma once

#include "runtime/loaded_model.h"
#include "speculative/candidates.h"

namespace kinglet::runtime {

// `candidates` are for the token after `drafted`. Drops those that the grammar refuses. Where it allows only
// a few tokens, they get most of the remaining probability. The matcher is left as it was.
void constrain_drafts(const LoadedModel& model, text::grammar::Matcher& matcher,
                      std::span<const Token> drafted, speculative::Candidates& candidates);

}  // namespace kinglet::runtime
