// Best-of-N sampling: generates several replies to one prompt, in branches that share its KV cache, and ranks
// them with the reward model, if there is one.
#pragma once

#include "kinglet/chat.h"
#include "runtime/conversation.h"

namespace kinglet::runtime {

// The candidates answer `history`. Only on success does it become the chat's, with the best reply added.
std::vector<Candidate> best_of(const std::shared_ptr<Conversation>& chat, HistoryEdit history,
                               const BestOfOptions& options, const Progress& progress);

}  // namespace kinglet::runtime
