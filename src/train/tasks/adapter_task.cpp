#include "train/tasks/adapter_task.h"

#include "train/tasks/lora_task.h"
#include "train/tasks/replay.h"

namespace kinglet::train {
namespace {

constexpr int kMinBatchTokens = 8;
constexpr int kMaxBatchTokens = 8192;
constexpr float kLoraRate = 2e-3F;
constexpr float kLoraPenaltyFactor = 30;

float chat_share_of(const TrainingData& data) {
  double text_bytes = 0;
  double chat_bytes = 0;
  for (const std::string& text : data.texts) text_bytes += static_cast<double>(text.size());
  for (const std::vector<Message>& chat : data.chats) {
    for (const Message& message : chat) chat_bytes += static_cast<double>(message.content.size() + 1);
  }
  return static_cast<float>(chat_bytes / std::max(text_bytes + chat_bytes, 1.0));
}

class AdapterTask final : public LoraTask {
 public:
  AdapterTask(runtime::Engine& engine, const TrainingData& data, const TrainerOptions& options)
      : LoraTask(
            engine, options,
            {.rate = kLoraRate, .penalty_factor = kLoraPenaltyFactor, .chat_share = chat_share_of(data)}),
        schedule_(read_corpus(engine, data, max_sequence()), compute().capacity, shape().virtual_tokens(),
                  options.seed) {
    if (options.from)
      replay_.emplace(*options.from, earlier_runs().chats / earlier_runs().total(), compute().capacity,
                      options.seed);
  }

  StepLoss compute_gradient(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                            Report report) override {
    const std::size_t parts = replay_ ? 2 : 1;
    if (replay_) add_replay_gradient(weights, gradient, sub_progress(report, 0, parts));
    const Batch batch = schedule_.next(cursor);
    return {run(batch, weights, gradient, sub_progress(report, parts - 1, parts)).mean(),
            batch.rows() - batch.spans.size() * shape().virtual_tokens()};
  }

 private:
  // Of the KL from the earlier adapter on its own samples, once for each of its runs. That gradient is the
  // difference of the two adapters' next-token gradients at the head, in which the targets cancel.
  void add_replay_gradient(std::span<const float> weights, std::span<float> gradient, Report report) {
    const Batch batch = replay_->batch(step_number() - 1, sub_progress(report, 0, 3));
    const int width = compute().graph.hidden_size();
    earlier_gradient_.resize(std::size_t{1} * batch.rows() * width);
    const Rows earlier_rows = {earlier_gradient_.data(), static_cast<std::size_t>(width)};
    const auto keep = [&](Rows /*output*/, Rows head_gradient) {
      for (int row = 0; row < batch.rows(); ++row) std::copy_n(head_gradient[row], width, earlier_rows[row]);
    };
    const auto subtract = [&, runs = earlier_runs().total()](Rows /*output*/, Rows head_gradient) {
      for (int row = 0; row < batch.rows(); ++row) {
        for (int i = 0; i < width; ++i)
          head_gradient[row][i] = runs * (head_gradient[row][i] - earlier_rows[row][i]);
      }
    };
    {
      Lora lora(compute(), shape(), earlier(), {});
      workspace().run(batch,
                      {.trainable = &lora, .with_gradient = true, .stops_at_head = true, .output_hook = keep},
                      sub_progress(report, 1, 3));
    }
    run(batch, weights, gradient, sub_progress(report, 2, 3), subtract);
  }

  void release_workspace() override {
    LoraTask::release_workspace();
    earlier_gradient_ = std::vector<float>();
  }

  TaskSpec data_spec() const override {
    TaskSpec spec;
    spec.key.settings = {{"aim", "adapter"}, {"data checksum", fmt::format("{:016x}", schedule_.checksum())}};
    spec.key.sequences = schedule_.sequences();
    spec.persistent_bytes = schedule_.bytes();
    if (!replay_) return spec;
    spec.persistent_bytes += replay_->bytes();
    spec.working_bytes = sizeof(float) * replay_->rows() * compute().graph.hidden_size();
    spec.self_reserved_bytes = replay_->sampling_bytes();
    return spec;
  }

  std::size_t batches_per_epoch() const override { return batches_per_epoch_; }
  std::vector<Token> prompt_candidates() const override {
    return {schedule_.tokens().begin(), schedule_.tokens().end()};
  }

  double mean_held_out_loss(std::span<const float> weights, Report report) override {
    const std::vector<Batch> batches = schedule_.held_out(virtual_tokens_with(weights));
    Loss total;
    for (std::size_t index = 0; index < batches.size(); ++index) {
      const Loss loss = run(batches[index], weights, {}, sub_progress(report, index, batches.size()));
      total = {total.nats + loss.nats, total.tokens + loss.tokens};
    }
    return total.mean();
  }

  BatchSchedule schedule_;
  std::size_t batches_per_epoch_ = schedule_.batches_per_epoch();
  std::optional<Replay> replay_;
  std::vector<float> earlier_gradient_;  // for the head's input, on the replayed batch
};

}  // namespace

int batch_capacity(int batch_tokens, const graph::Graph& graph) {
  require_within("the tokens in a batch", batch_tokens, kMinBatchTokens, kMaxBatchTokens);
  return std::min(batch_tokens, std::max(graph.trained_context, kMinBatchTokens));
}

std::unique_ptr<GradientTask> adapter_task(runtime::Engine& engine, const TrainingData& data,
                                           const TrainerOptions& options) {
  return std::make_unique<AdapterTask>(engine, data, options);
}

}  // namespace kinglet::train
