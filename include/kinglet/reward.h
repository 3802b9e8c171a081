// A reward model: it scores replies, so that an app can rank several.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kinglet/result.h"
#include "kinglet/types.h"

namespace kinglet {

class Model;

namespace runtime {
struct Access;
struct OpenReward;
}  // namespace runtime

// A cheap, copyable, thread-safe handle. It runs on the first layers of the Model that it was opened for,
// keeps that alive, and counts against its ModelOptions::memory. It can score any model's replies.
class RewardModel {
 public:
  // Loads a file from Trainer::write(). Fails with ErrorCode::kWrongModel unless the model has the same
  // ModelInfo::checkpoint.
  static Result<RewardModel> open(const Model& model, const std::filesystem::path& path) noexcept;
  static Result<RewardModel> open(const Model& model, int descriptor, std::uint64_t offset,
                                  std::uint64_t length) noexcept;
  // For a model that was packed from a Hugging Face sequence classifier, and so has a head of its own.
  static Result<RewardModel> from_model(const Model& model) noexcept;

  // Returns a score for each reply to `messages`. Only differences are meaningful: they are the log-odds that
  // one reply is preferred to the other (Bradley-Terry). Past 8,192 tokens, the middles of the messages and
  // the reply are left out.
  Result<std::vector<float>> score(std::span<const Message> messages, std::span<const std::string> replies,
                                   const Progress& progress = {}) const noexcept;

 private:
  friend struct runtime::Access;
  explicit RewardModel(std::shared_ptr<const runtime::OpenReward> open) noexcept : open_(std::move(open)) {}

  std::shared_ptr<const runtime::OpenReward> open_;
};

}  // namespace kinglet
