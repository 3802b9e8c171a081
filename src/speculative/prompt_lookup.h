// Prompt lookup: each earlier place that ends like the text votes for the token that came after it.
#pragma once

#include <optional>
#include <span>

#include "kinglet/draft.h"

namespace kinglet::speculative {

std::optional<Drafter::Guess> look_up(std::span<const Token> tokens);

}  // namespace kinglet::speculative
