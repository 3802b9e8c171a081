// Prompt lookup decoding: each earlier n-gram that matches the text's end votes for the token after it.
#pragma once

#include <span>

#include "speculative/candidates.h"

namespace kinglet::speculative {

Candidates context_matches(std::span<const Token> tokens);

}  // namespace kinglet::speculative
