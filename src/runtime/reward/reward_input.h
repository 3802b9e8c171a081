// A request and one reply, as the tokens that a reward model reads.
#pragma once

#include "runtime/transcript.h"

namespace kinglet::runtime {

struct RewardInput {
  std::vector<Token> tokens;
  int reply_start = 0;  // before the last token

  int size() const { return static_cast<int>(tokens.size()); }
};

// Past `max_tokens`, the request loses its middle, and then the reply does.
RewardInput reward_input_of(const Transcript& transcript, std::span<const Message> messages,
                            const Message& reply, int max_tokens);

}  // namespace kinglet::runtime
