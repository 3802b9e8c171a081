// A conversation over standard input and output: one line, or one paste at a terminal, is one message or one
// slash command.
#pragma once

#include "cli/session_file.h"
#include "cli/terminal_input.h"
#include "kinglet/chat.h"

namespace kinglet::cli {

// A turn that fails is reported and the conversation goes on. Returns the exit status, which tells a script
// that piped its input whether any turn failed.
int converse(const Model& model, Chat& chat, const ReplyOptions& options, bool json, SessionFile session = {},
             const std::optional<BestOfOptions>& best_of = {}, TerminalInput* terminal = nullptr);

}  // namespace kinglet::cli
