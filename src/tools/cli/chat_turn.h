// What a turn of `kinglet chat` asks of the model, and whether it got it.
#pragma once

#include <span>

#include "kinglet/chat.h"

namespace kinglet::cli {

// For a reply to `history`. A required call is required of the answer to the user: once the results are in,
// the model must be free to put them into words.
ReplyOptions options_for(std::span<const Message> history, ReplyOptions options);

// Fails if the reply ended inside its JSON or a tool call, or before a call that was required.
Result<void> check_finished(const Model& model, const Candidate& reply, const ReplyOptions& options);

}  // namespace kinglet::cli
