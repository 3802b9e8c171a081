// Several replies to one prompt, each in a fork of the chat.
#pragma once

#include "kinglet/chat.h"
#include "runtime/conversation.h"

namespace kinglet::runtime {

// `history` is what they answer. It becomes the chat's, with the best of them, only if all goes well.
std::vector<Candidate> best_of(const std::shared_ptr<Conversation>& chat, HistoryEdit history,
                               const BestOfOptions& options, const Progress& progress);

}  // namespace kinglet::runtime
