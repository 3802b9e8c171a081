// An endless supply of things to ask the target, made from the user's chats and texts.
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

  // It ends where the assistant would speak. The same number always gives the same request.
  std::vector<Message> at(std::uint32_t number) const;

 private:
  std::string about_a_text(std::mt19937_64& random) const;

  std::uint64_t seed_;
  std::vector<std::vector<Message>> chats_;  // shuffled
  std::vector<std::string> texts_;
  std::vector<std::size_t> text_ends_;  // as if they lay end to end
};

}  // namespace kinglet::train
