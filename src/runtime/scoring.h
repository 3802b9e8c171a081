// Scores continuations of one prompt. They run as a tree of rows after it, in one pass if they fit, and leave
// no trace in the KV cache.
#pragma once

#include "runtime/conversation.h"

namespace kinglet::runtime {

// In a continuation's last place: any of the model's end tokens.
constexpr Token kAnyEnd = -1;

// The prompt replaces the conversation's tokens. In a chat, continuations may end with kAnyEnd.
std::vector<Score> score_continuations(Conversation& conversation, std::span<const Token> prompt,
                                       std::span<const std::vector<Token>> continuations,
                                       const Progress& progress, int system_tokens = 0);

}  // namespace kinglet::runtime
