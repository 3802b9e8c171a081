#include "runtime/reward/open_reward.h"

#include <cmath>
#include <numeric>

#include "base/progress.h"
#include "graph/truncate.h"
#include "runtime/access.h"
#include "runtime/reward/pooler.h"
#include "runtime/reward/reward_file.h"

namespace kinglet {
namespace runtime {
namespace {

constexpr int kMaxScoredTokens = 8192;

RewardModel make_reward(Reservation reservation, RewardWeights weights, std::uint64_t file_bytes,
                        std::uint64_t identity) {
  const Engine& engine = *reservation.engine();
  std::unique_ptr<const adapter::Stack> lora;
  if (!weights.lora.layers.empty()) {
    const auto lora_weights =
        std::make_shared<const adapter::AdapterWeights>(engine.graph(), std::move(weights.lora));
    lora = std::make_unique<const adapter::Stack>(engine.cpu_path(), engine.graph(),
                                                  std::vector<adapter::Stack::Entry>{{lora_weights, 1}});
  }
  return Access::reward(std::make_shared<OpenReward>(OpenReward{
      std::move(reservation), Transcript(engine), graph::truncated_graph(engine.graph(), weights.layers),
      std::move(weights.head), std::move(lora), file_bytes, engine.identity() ^ identity}));
}

RewardModel open_reward(const Model& model, const InputFile& input, std::uint64_t offset,
                        std::uint64_t length) {
  const std::shared_ptr<Engine>& engine = Access::engine(model);
  const format::MappedContainer file(input, offset, length, kRewardFile);
  std::optional<Reservation> reservation;
  RewardWeights weights = read_reward_file(
      file, *engine, [&](std::uint64_t bytes) { reservation.emplace(engine, bytes, file.name()); });
  return make_reward(*std::move(reservation), std::move(weights), length, file.fingerprint());
}

RewardModel builtin_reward(const std::shared_ptr<Engine>& engine) {
  const std::vector<float>& score = engine->description().score;
  if (score.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "{} has no head that scores. Train one for it, or pack a sequence classifier.",
         engine->file().name());
  }
  if (std::ssize(score) != engine->graph().hidden_size())
    engine->file().fail_damaged("its score has the wrong size");
  std::vector<float> head(score.size());  // zero weights for the mean-pooled features
  head.insert(head.end(), score.begin(), score.end());
  Reservation reservation(engine, head.size() * sizeof(float), "the reward model");
  return make_reward(std::move(reservation), {engine->graph().layer_count(), std::move(head)}, 0, 0);
}

}  // namespace

std::vector<float> OpenReward::score(std::span<const Message> messages, std::span<const Message> replies,
                                     FunctionRef<void(double)> report) const {
  std::vector<RewardInput> inputs;
  int longest = 0;
  for (const Message& reply : replies) {
    inputs.push_back(
        reward_input_of(transcript, messages, reply, std::min(backbone.trained_context, kMaxScoredTokens)));
    longest = std::max(longest, inputs.back().size());
  }
  Pooler pooler(reservation.engine(), backbone, lora.get(), longest);
  std::vector<float> features(head.size());
  std::vector<float> scores;
  for (const RewardInput& input : inputs) {
    pooler.pool(input, features, [&](double done) {
      report((static_cast<double>(scores.size()) + done) / static_cast<double>(inputs.size()));
    });
    scores.push_back(std::inner_product(head.begin(), head.end(), features.begin(), 0.0F));
    if (!std::isfinite(scores.back()))
      fail(ErrorCode::kDamaged, "a score is not finite, so the reward model or its model may be damaged");
  }
  return scores;
}

}  // namespace runtime

Result<RewardModel> RewardModel::open(const Model& model, const std::filesystem::path& path) noexcept {
  return guarded([&] {
    const InputFile file(path);
    return runtime::open_reward(model, file, 0, file.size());
  });
}

Result<RewardModel> RewardModel::open(const Model& model, int descriptor, std::uint64_t offset,
                                      std::uint64_t length) noexcept {
  return guarded([&] { return runtime::open_reward(model, InputFile(descriptor), offset, length); });
}

Result<RewardModel> RewardModel::from_model(const Model& model) noexcept {
  return guarded([&] { return runtime::builtin_reward(runtime::Access::engine(model)); });
}

Result<std::vector<float>> RewardModel::score(std::span<const Message> messages,
                                              std::span<const std::string> replies,
                                              const Progress& progress) const noexcept {
  return guarded([&] {
    std::vector<Message> reply_messages;
    for (const std::string& reply : replies) reply_messages.push_back({"assistant", reply});
    return runtime::live(open_)->score(messages, reply_messages,
                                       [&](double done) { report_progress(progress, done, "scoring"); });
  });
}

}  // namespace kinglet
