// The reward model behind a RewardModel handle: the model's first layers, an optional LoRA, and a linear head
// on their pooled hidden states.
#pragma once

#include "adapter/stack.h"
#include "runtime/reservation.h"
#include "runtime/transcript.h"

namespace kinglet::runtime {

struct OpenReward {
  Reservation reservation;  // keeps the engine alive
  Transcript transcript;    // with no messages
  graph::Graph backbone;
  std::vector<float> head;
  std::unique_ptr<const adapter::Stack> lora;  // or null
  std::uint64_t file_bytes = 0;                // 0 for a model's own head
  std::uint64_t identity = 0;                  // a checksum of all that changes a score

  std::vector<float> score(std::span<const Message> messages, std::span<const Message> replies,
                           FunctionRef<void(double)> report) const;
};

}  // namespace kinglet::runtime
