// What --reward and --reward-model stand for, or --teacher and --teacher-reward.
#pragma once

#include <optional>
#include <string>

#include "kinglet/reward.h"
#include "tools/cli/models/model_source.h"

namespace kinglet::cli {

struct RewardRequest {
  std::string file;   // a trained reward model. Alone, it may also be a model with a head of its own.
  std::string model;  // what it runs on; empty: MODEL

  bool is_given() const { return !file.empty() || !model.empty(); }
};

struct OpenedReward {
  RewardModel reward;
  std::uint64_t added_bytes;         // to those of MODEL
  std::optional<Model> other_model;  // that it runs on, unless that is MODEL
};

// With nothing given, it is the head of `model` itself. Another model lies outside --memory.
OpenedReward open_reward(const RewardRequest& reward, const ModelRequest& request, const Model& model);

}  // namespace kinglet::cli
