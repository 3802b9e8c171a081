// Tokenizes a prompt and one reply as a reward model's input.
#pragma once

#include "runtime/transcript.h"

namespace kinglet::runtime {

struct RewardInput {
  std::vector<Token> tokens;
  int reply_start = 0;  // at most the last token's index

  int size() const { return static_cast<int>(tokens.size()); }
};

// Beyond `max_tokens`, cuts out the middle of the prompt first, and then the middle of the reply.
RewardInput reward_input_of(const Transcript& transcript, std::span<const Message> messages,
                            const Message& reply, int max_tokens);

}  // namespace kinglet::runtime
