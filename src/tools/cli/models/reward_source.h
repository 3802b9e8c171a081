// Opens the reward model given by --reward and --reward-model, or by --teacher and --teacher-reward.
#pragma once

#include <optional>
#include <string>

#include "kinglet/reward.h"
#include "tools/cli/models/model_source.h"

namespace kinglet::cli {

struct RewardRequest {
  std::string file;   // a trained reward file or, without `model`, a sequence classifier
  std::string model;  // the base model that it runs on; empty: MODEL

  bool is_given() const { return !file.empty() || !model.empty(); }
};

struct OpenedReward {
  RewardModel reward;
  std::uint64_t added_bytes;         // file size on top of MODEL's
  std::optional<Model> other_model;  // its base model, unless that is MODEL
};

// With nothing given, uses the head of `model` itself. A separate model does not count in --memory.
OpenedReward open_reward(const RewardRequest& reward, const ModelRequest& request, const Model& model);

}  // namespace kinglet::cli
