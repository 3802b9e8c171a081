#include "train/tasks/adapter_task.h"

#include "adapter/formats/adapter_file.h"
#include "train/placement.h"

namespace kinglet::train {
namespace {

constexpr int kMinBatchTokens = 8;
constexpr int kMaxBatchTokens = 8192;
constexpr float kLoraRate = 2e-3F;
constexpr float kPromptRate = 3e-2F;

TrainerOptions resolve_options(TrainerOptions options, const graph::Graph& graph) {
  options.batch_tokens = batch_capacity(options.batch_tokens, graph);
  require_within("the virtual tokens", options.virtual_tokens, 0, options.batch_tokens / 2);
  check_steps_and_rate(options.steps, options.learning_rate);
  if (options.learning_rate == 0)
    options.learning_rate = options.virtual_tokens > 0 ? kPromptRate : kLoraRate;
  return options;
}

class AdapterTask final : public GradientTask {
 public:
  AdapterTask(runtime::Engine& engine, const TrainingData& data, const TrainerOptions& options)
      : options_(resolve_options(options, engine.graph())),
        engine_(engine),
        compute_(compute_context_of(engine, options_.batch_tokens)),
        shape_(engine.graph(), options_),
        schedule_(read_corpus(engine, data, options_.batch_tokens - options_.virtual_tokens),
                  options_.batch_tokens, options_.virtual_tokens, options_.seed) {}

  TaskSpec task_spec() const override {
    CheckpointKey key = {engine_.info().checkpoint, {}, shape_.size() * sizeof(float), schedule_.sequences()};
    key.settings = {{"aim", "adapter"},
                    {"batch size", std::to_string(options_.batch_tokens)},
                    {"count of virtual tokens", std::to_string(options_.virtual_tokens)},
                    {"data checksum", fmt::format("{:016x}", schedule_.checksum())},
                    {"seed", std::to_string(options_.seed)}};
    if (options_.virtual_tokens == 0)
      key.settings.insert({{"placement", canonical_placement(compute_.graph, options_.placement)},
                           {"rank", std::to_string(shape_.rank())}});
    return {std::move(key),
            schedule_.batches_per_epoch(),
            {options_.steps},
            options_.learning_rate,
            schedule_.bytes(),
            Workspace::bytes(compute_) + Lora::bytes(compute_, shape_) + shape_.fake_quantize_bytes()};
  }

  std::vector<float> initial_weights() const override {
    return shape_.initial_weights(compute_, schedule_.tokens(), options_.seed);
  }

  StepLoss compute_gradient(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                            Report report) override {
    const Batch batch = schedule_.next(cursor);
    Lora lora(compute_, shape_, weights, gradient);
    return {workspace().run(batch, {.trainable = &lora, .with_gradient = true}, report).mean(),
            batch.rows() - batch.spans.size() * shape_.virtual_tokens()};
  }

  HeldOut held_out_loss(std::span<const float> weights, std::span<float> scratch, Report report) override {
    if (!weights.empty()) shape_.fake_quantize(weights, scratch);
    Lora lora(compute_, shape_, scratch, {});
    const std::vector<Batch> batches = schedule_.held_out(weights.empty() ? 0 : shape_.virtual_tokens());
    Loss total;
    for (std::size_t index = 0; index < batches.size(); ++index) {
      const Loss loss = workspace().run(batches[index], {.trainable = weights.empty() ? nullptr : &lora},
                                        sub_progress(report, index, batches.size()));
      total = {total.nats + loss.nats, total.tokens + loss.tokens};
    }
    return {total.mean()};
  }

  void write(const std::filesystem::path& path, Bytes stored, const format::Evaluation& evaluation,
             Report /*report*/) override {
    const std::span<const float> weights = as_floats(stored);
    adapter::write_adapter_file(path, compute_.graph, engine_.info().checkpoint,
                                adapter::quantize_tensors(compute_.graph, shape_.tensors(weights)),
                                &evaluation);
  }

  format::FileKind file_kind() const override { return adapter::kAdapterFile; }
  void release_workspace() override { workspace_.reset(); }
  const LoraShape* adapter_shape() const override { return &shape_; }

 private:
  Workspace& workspace() { return workspace_ ? *workspace_ : workspace_.emplace(engine_, compute_); }

  TrainerOptions options_;  // with the defaults resolved
  runtime::Engine& engine_;
  ComputeContext compute_;
  LoraShape shape_;
  BatchSchedule schedule_;
  std::optional<Workspace> workspace_;
};

}  // namespace

int batch_capacity(int batch_tokens, const graph::Graph& graph) {
  require_within("the tokens in a batch", batch_tokens, kMinBatchTokens, kMaxBatchTokens);
  return std::min(batch_tokens, std::max(graph.trained_context, kMinBatchTokens));
}

std::unique_ptr<GradientTask> adapter_task(runtime::Engine& engine, const TrainingData& data,
                                           const TrainerOptions& options) {
  engine.require_full_logits("training an adapter");
  return std::make_unique<AdapterTask>(engine, data, options);
}

}  // namespace kinglet::train
