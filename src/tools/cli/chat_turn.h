// Tool-choice handling for a turn of `kinglet chat`, and the check for a truncated tool call or JSON reply.
#pragma once

#include <span>

#include "kinglet/chat.h"

namespace kinglet::cli {

// The options for a reply to `history`. ToolChoice::kRequired applies only to the reply to the user: after a
// tool result it becomes kAuto, so that the model can answer in text.
ReplyOptions reply_options_for(std::span<const Message> history, ReplyOptions options);

// Fails if the reply ended inside its JSON or a tool call, or before a call that was required.
Result<void> check_finished(const Model& model, const Candidate& reply, const ReplyOptions& options);

}  // namespace kinglet::cli
