// A reply's implicit reward is beta times its log-probability, less that under the reference. The loss is
// Bradley-Terry's on those rewards. The reference is the same weights with the adapter as it started.
#include "train/tasks/dpo_task.h"

#include <numbers>

#include "train/pairs.h"
#include "train/tasks/lora_task.h"

namespace kinglet::train {
namespace {

constexpr float kDpoRate = 1e-3F;
constexpr float kDpoPenaltyFactor = 100;  // it has no replay, and so a stronger penalty
constexpr float kDefaultBeta = 0.1F;

// The replies end at their end token, or before it if they were cut off. Beyond `max_tokens`, both exchanges
// lose the same middle of the prompt, and then a reply loses its end.
Pair dpo_pair(const runtime::Engine& engine, const runtime::Transcript& transcript,
              const Preference& preference, int max_tokens) {
  Pair pair = reward_pair(transcript, preference, std::numeric_limits<int>::max());
  const int prompt = std::max(std::min(pair.chosen.reply_start, pair.rejected.reply_start), 1);
  const auto end_reply = [&](std::vector<Token>& tokens, bool is_truncated) {
    const auto end = std::find_if(tokens.begin() + prompt, tokens.end(),
                                  [&](Token token) { return engine.is_end(token); });
    const bool keeps_end_token = end != tokens.end() && (!is_truncated || end == tokens.begin() + prompt);
    tokens.erase(keeps_end_token ? end + 1 : end, tokens.end());
    if (std::ssize(tokens) == prompt)
      fail(ErrorCode::kTemplate, "the chat template writes nothing for its reply");
  };
  end_reply(pair.chosen.tokens, preference.chosen_truncated);
  end_reply(pair.rejected.tokens, preference.rejected_truncated);
  const int longest_reply = std::max(pair.chosen.size(), pair.rejected.size()) - prompt;
  const int kept = std::min(prompt, std::max(max_tokens - longest_reply, max_tokens / 2));
  for (runtime::RewardInput* exchange : {&pair.chosen, &pair.rejected}) {
    std::vector<Token>& tokens = exchange->tokens;
    tokens.erase(tokens.begin() + kept / 2, tokens.begin() + prompt - (kept - kept / 2));
    tokens.resize(std::min<std::size_t>(tokens.size(), max_tokens));
    exchange->reply_start = kept;
  }
  return pair;
}

float beta_of(const TrainerOptions& options) {
  if (options.beta == 0) return kDefaultBeta;
  require_within("beta", options.beta, 0.001F, 100.0F);
  return options.beta;
}

class DpoTask final : public LoraTask {
 public:
  DpoTask(runtime::Engine& engine, std::span<const Preference> preferences, const TrainerOptions& options)
      : LoraTask(engine, options, {.rate = kDpoRate, .penalty_factor = kDpoPenaltyFactor, .chat_share = 1}),
        beta_(beta_of(options)),
        pairs_(
            engine, preferences,
            [&](const runtime::Transcript& transcript, const Preference& preference) {
              return dpo_pair(engine, transcript, preference, max_sequence());
            },
            2 * max_sequence(), options.seed),
        batches_per_epoch_(pairs_.count_batches(pairs_.training())),
        references_(preferences.size()) {}

  StepLoss compute_gradient(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                            Report report) override {
    const std::span<const Pair> batch = pairs_.next(cursor);
    const auto count = static_cast<double>(batch.size());
    double loss = 0;
    for (std::size_t index = 0; index < batch.size(); ++index) {
      const Pair& pair = batch[index];
      pair_gradient_.assign(gradient.size(), 0);
      const double margin =
          margin_of(pair, weights, pair_gradient_, sub_progress(report, index, batch.size()));
      loss += pair_loss(pair.probability, margin) / count;
      const auto factor = static_cast<float>(beta_ * pair_gradient(pair.probability, margin) / count);
      for (std::size_t i = 0; i < gradient.size(); ++i) gradient[i] += factor * pair_gradient_[i];
    }
    return {loss, count_tokens(batch)};
  }

 private:
  TaskSpec data_spec() const override {
    TaskSpec spec;
    spec.key.settings = {{"aim", "DPO adapter"},
                         {"beta", fmt::format("{}", beta_)},
                         {"data checksum", fmt::format("{:016x}", pairs_.checksum())}};
    spec.key.sequences = pairs_.training().size();
    spec.persistent_bytes = pairs_.bytes() + references_.size() * sizeof references_[0];
    spec.working_bytes = shape().size() * sizeof(float);
    return spec;
  }

  std::size_t batches_per_epoch() const override { return batches_per_epoch_; }
  std::vector<Token> prompt_candidates() const override { return pairs_.training().front().chosen.tokens; }

  double mean_held_out_loss(std::span<const float> weights, Report report) override {
    if (weights.data() == earlier().data()) return std::numbers::ln2;
    const std::span<const Pair> pairs = pairs_.held_out();
    double loss = 0;
    for (std::size_t index = 0; index < pairs.size(); ++index)
      loss += pair_loss(pairs[index].probability,
                        margin_of(pairs[index], weights, {}, sub_progress(report, index, pairs.size())));
    return loss / static_cast<double>(pairs.size());
  }

  // The loss sums over tokens. At a mean's scale, clipping and importance work as for next-token training.
  bool update(OptimizerState& state, std::span<float> gradient) override {
    for (float& value : gradient) value /= beta_ * static_cast<float>(compute().capacity);
    return LoraTask::update(state, gradient);
  }

  void release_workspace() override {
    LoraTask::release_workspace();
    pair_gradient_ = std::vector<float>();
  }

  double margin_of(const Pair& pair, std::span<const float> weights, std::span<float> gradient,
                   Report report) {
    std::optional<double>& reference = references_[pair.data_index];
    if (!reference) reference = log_ratio(pair, earlier(), {}, sub_progress(report, 0, 2));
    return beta_ * (log_ratio(pair, weights, gradient, sub_progress(report, 1, 2)) - *reference);
  }

  // log p(chosen) - log p(rejected), and its gradient. The two share a pass only if they fit, so DPO needs no
  // more memory than other training on sequences of that length.
  double log_ratio(const Pair& pair, std::span<const float> weights, std::span<float> gradient,
                   Report report) {
    const int virtual_tokens = virtual_tokens_with(weights);
    std::vector<Batch> batches(pair.size() + 2 * virtual_tokens <= compute().capacity ? 1 : 2);
    batches.front().append(virtual_tokens, pair.chosen.tokens, pair.chosen.reply_start);
    const int chosen_rows = batches.front().rows();
    batches.back().append(virtual_tokens, pair.rejected.tokens, pair.rejected.reply_start);
    double sum = 0;
    for (std::size_t index = 0; index < batches.size(); ++index) {
      const Batch& batch = batches[index];
      const auto targets = static_cast<float>(batch.rows() - std::ranges::count(batch.targets, kNoToken));
      const auto hook = [&](Rows /*output*/, Rows mean_gradient) {
        workspace().for_each_loss([&](int row, double nats) {
          const float sign = index == 0 && row < chosen_rows ? -1 : 1;
          sum += sign * nats;
          if (gradient.empty()) return;
          for (float& value : std::span(mean_gradient[row], compute().graph.hidden_size()))
            value *= sign * targets;
        });
      };
      run(batch, weights, gradient, sub_progress(report, index, batches.size()), hook);
    }
    return sum;
  }

  float beta_;
  PairDataset pairs_;
  std::size_t batches_per_epoch_;
  std::vector<std::optional<double>> references_;  // log_ratio() under the reference, by index in the data
  std::vector<float> pair_gradient_;
};

}  // namespace

std::unique_ptr<GradientTask> dpo_task(runtime::Engine& engine, std::span<const Preference> preferences,
                                       const TrainerOptions& options) {
  return std::make_unique<DpoTask>(engine, preferences, options);
}

}  // namespace kinglet::train
