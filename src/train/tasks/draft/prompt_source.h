// An endless, deterministic stream of prompts for the target: the user's chats, and prompt templates filled
// with passages of the user's texts.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "kinglet/trainer.h"

namespace kinglet::train {

class PromptSource {
 public:
  // Of a chat, only what comes before its last reply is used.
  PromptSource(TrainingData data, std::uint64_t seed);

  // The prompt ends before an assistant turn. The same number always gives the same prompt.
  std::vector<Message> at(std::uint32_t number) const;

 private:
  std::string prompt_from_text(std::mt19937_64& random) const;

  std::uint64_t seed_;
  std::vector<std::vector<Message>> chats_;  // shuffled
  std::vector<std::string> texts_;
  std::vector<std::size_t> text_ends_;  // cumulative sizes
};

}  // namespace kinglet::train
