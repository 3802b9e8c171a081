// The interactive loop of `kinglet chat`. Each line of standard input, or each paste at a terminal, is one
// message or one slash command.
#pragma once

#include "kinglet/chat.h"
#include "tools/cli/session_file.h"
#include "tools/cli/terminal/terminal_input.h"

namespace kinglet::cli {

// A turn that fails is reported and the conversation goes on. Returns the exit status, which tells a script
// that piped its input whether any turn failed.
int run_interactive_chat(const Model& model, Chat& chat, const ReplyOptions& options, bool json,
                         SessionFile session = {}, const std::optional<BestOfOptions>& best_of = {},
                         TerminalInput* terminal = nullptr);

}  // namespace kinglet::cli
