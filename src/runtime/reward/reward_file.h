// Reads and writes a reward model's file: its layer count, head and LoRA. See docs/reference/file-format.md.
#pragma once

#include "adapter/formats/adapter_file.h"
#include "runtime/engine.h"

namespace kinglet::runtime {

constexpr format::FileKind kRewardFile = {10, 1, "reward model", "Copy or train it again"};

struct RewardWeights {
  int layers = 0;
  std::vector<float> head;           // a weight for each of a Pooler's features
  adapter::QuantizedTensors lora{};  // it may have no layers
};

void write_reward_file(const std::filesystem::path& path, const Engine& engine, const RewardWeights& weights,
                       const format::Evaluation& evaluation);
// Checks every byte.
RewardWeights read_reward_file(const format::Container& file, const Engine& engine, adapter::Reserve reserve);

}  // namespace kinglet::runtime
