// Prompt lookup decoding: each earlier n-gram that matches the text's end votes for the token after it.
#pragma once

#include <optional>
#include <span>

#include "kinglet/draft.h"

namespace kinglet::speculative {

std::optional<Drafter::Guess> look_up(std::span<const Token> tokens);

}  // namespace kinglet::speculative
