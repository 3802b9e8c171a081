#include "runtime/reward/reward_input.h"

#include "base/error.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {

RewardInput reward_input_of(const Transcript& transcript, std::span<const Message> messages,
                            const Message& reply, int max_tokens) {
  const std::vector<Token> prompt = transcript.encode(0, messages, Transcript::Ending::kGenerationPrompt).ids;
  std::vector<Message> answered(messages.begin(), messages.end());
  answered.push_back(reply);
  std::vector<Token> tokens = transcript.encode(0, answered, Transcript::Ending::kClosed).ids;
  if (tokens.empty()) fail(ErrorCode::kTemplate, "the chat template writes nothing for these messages");

  const auto size = static_cast<int>(tokens.size());
  const int start = std::min(shared_prefix(prompt, tokens), size - 1);
  const int request_kept = std::min(start, std::max(max_tokens - (size - start), max_tokens / 4));
  const int reply_kept = std::min(size - start, max_tokens - request_kept);
  const auto keep_ends = [&](int first, int end, int kept) {
    tokens.erase(tokens.begin() + first + kept / 2, tokens.begin() + end - (kept - kept / 2));
  };
  keep_ends(start, size, reply_kept);
  keep_ends(0, start, request_kept);
  return {std::move(tokens), request_kept};
}

}  // namespace kinglet::runtime
