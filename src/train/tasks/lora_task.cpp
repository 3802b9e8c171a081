// Going on from an adapter uses online elastic weight consolidation. A weight's importance is its Fisher
// information, summed over all earlier data. Adam's variance estimates that at no cost.
#include "train/tasks/lora_task.h"

#include "adapter/formats/adapter_file.h"
#include "runtime/open_adapter.h"
#include "train/compute/importance.h"
#include "train/placement.h"
#include "train/tasks/adapter_task.h"

namespace kinglet::train {
namespace {

constexpr float kPromptRateFactor = 15;
// In each run. It bounds the importance and the count of runs, so that an old adapter still learns.
constexpr float kImportanceDecay = 0.95F;
// Importance is stored as for batches of this many tokens. Smaller ones are more, with a similar clipped
// gradient.
constexpr float kStoredBatchTokens = 512;

LoraShape shape_for(const runtime::Engine& engine, const TrainerOptions& options) {
  engine.require_full_logits("training an adapter");
  if (options.from) return {engine.graph(), runtime::open_for(engine, *options.from)->weights};
  require_within("the virtual tokens", options.virtual_tokens, 0,
                 batch_capacity(options.batch_tokens, engine.graph()) / 2);
  return {engine.graph(), options};
}

}  // namespace

LoraTask::LoraTask(runtime::Engine& engine, const TrainerOptions& options, const Method& method)
    : engine_(engine),
      options_(options),
      method_(method),
      compute_(compute_context_of(engine, batch_capacity(options.batch_tokens, engine.graph()))),
      shape_(shape_for(engine, options)) {
  check_steps_and_rate(options.steps, options.learning_rate);
  if (options.learning_rate == 0)
    options_.learning_rate = method.rate * (shape_.virtual_tokens() > 0 ? kPromptRateFactor : 1);
  if (!options.from) return;
  options_.from.reset();
  require_within("the adapter's virtual tokens", shape_.virtual_tokens(), 0, compute_.capacity / 2);
  const adapter::AdapterWeights& weights = runtime::open_for(engine, *options.from)->weights;
  earlier_identity_ = weights.identity();
  // Components beyond a layer's earlier rank start as new ones do.
  earlier_ = shape_.initial_weights(compute_, std::array<Token, 1>{}, options.seed);
  shape_.assign(weights.floats(), earlier_);
  importance_ = expand(shape_, weights.quantized().importance);
  for (float& value : importance_) value *= kStoredBatchTokens / static_cast<float>(compute_.capacity);
  earlier_runs_ = weights.quantized().importance.runs;
  if (earlier_runs_.total() == 0) earlier_runs_ = {1 - method.chat_share, method.chat_share};
}

TaskSpec LoraTask::task_spec() const {
  TaskSpec spec = data_spec();
  spec.key.model = engine_.info().checkpoint;
  spec.key.weight_bytes = shape_.size() * sizeof(float);
  spec.key.settings.insert({{"batch size", std::to_string(compute_.capacity)},
                            {"count of virtual tokens", std::to_string(shape_.virtual_tokens())},
                            {"seed", std::to_string(options_.seed)}});
  if (!earlier_.empty()) {
    spec.key.settings["aim"] += ", from an earlier one";
    spec.key.settings["earlier adapter"] = fmt::format("{:016x}", earlier_identity_);
  } else if (shape_.virtual_tokens() == 0) {
    spec.key.settings.insert({{"placement", canonical_placement(compute_.graph, options_.placement)},
                              {"rank", std::to_string(shape_.rank())}});
  }
  spec.batches_per_epoch = batches_per_epoch();
  spec.limits = {options_.steps};
  spec.learning_rate = options_.learning_rate;
  spec.persistent_bytes += (earlier_.size() + importance_.size()) * sizeof(float);
  spec.working_bytes +=
      Workspace::bytes(compute_) + Lora::bytes(compute_, shape_) + shape_.fake_quantize_bytes();
  spec.makes_adapter = true;
  spec.start = earlier_identity_;
  return spec;
}

std::vector<float> LoraTask::initial_weights() const {
  if (!earlier_.empty()) return earlier_;
  return shape_.initial_weights(
      compute_, shape_.virtual_tokens() > 0 ? prompt_candidates() : std::vector<Token>(), options_.seed);
}

HeldOut LoraTask::held_out_loss(std::span<const float> weights, std::span<float> scratch, Report report) {
  if (weights.empty()) return {mean_held_out_loss(earlier_, report)};
  shape_.fake_quantize(weights, scratch);
  return {mean_held_out_loss(scratch, report)};
}

Loss LoraTask::run(const Batch& batch, std::span<const float> weights, std::span<float> gradient,
                   Report report, FunctionRef<void(Rows output, Rows gradient)> output_hook) {
  Lora lora(compute_, shape_, weights, gradient);
  return workspace().run(batch,
                         {.trainable = weights.empty() ? nullptr : &lora,
                          .with_gradient = !gradient.empty(),
                          .output_hook = output_hook},
                         report);
}

// Data counts once, however many epochs there are.
float LoraTask::batches_seen(int steps) const {
  return static_cast<float>(std::min<std::size_t>(steps, batches_per_epoch()));
}

// An adapter without importance counts as one of as much data, of the same kind.
Penalty LoraTask::penalty() const {
  const float strength = method_.penalty_factor * static_cast<float>(compute_.capacity);
  return {earlier_, importance_, importance_.empty() ? strength : strength / batches_seen(step_number())};
}

adapter::QuantizedTensors LoraTask::to_adapter(Bytes weights, int steps) const {
  adapter::QuantizedTensors quantized =
      adapter::quantize_tensors(compute_.graph, shape_.tensors(as_floats(weights)));
  const float factor = batches_seen(steps) * variance_correction(steps);
  std::vector<float> importance(shape_.size());
  for (std::size_t i = 0; i < importance.size(); ++i) {
    importance[i] = factor * variance()[i];
    if (!earlier_.empty())
      importance[i] += kImportanceDecay * (importance_.empty() ? importance[i] : importance_[i]);
    importance[i] *= static_cast<float>(compute_.capacity) / kStoredBatchTokens;
  }
  quantized.importance = factorize(shape_, importance);
  quantized.importance.runs = {kImportanceDecay * earlier_runs_.text + 1 - method_.chat_share,
                               kImportanceDecay * earlier_runs_.chats + method_.chat_share};
  return quantized;
}

void LoraTask::write(const std::filesystem::path& path, Bytes weights, const format::Evaluation& evaluation,
                     Report /*report*/) {
  adapter::write_adapter_file(path, compute_.graph, engine_.info().checkpoint,
                              to_adapter(weights, static_cast<int>(evaluation.steps)), &evaluation);
}

format::FileKind LoraTask::file_kind() const { return adapter::kAdapterFile; }

}  // namespace kinglet::train
