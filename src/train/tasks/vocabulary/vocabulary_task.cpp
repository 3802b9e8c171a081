#include "train/tasks/vocabulary/vocabulary_task.h"

#include <cmath>
#include <numbers>

#include "runtime/reservation.h"
#include "train/tasks/adapter_task.h"
#include "train/tasks/vocabulary/dataset.h"
#include "train/tasks/vocabulary/row_deltas.h"
#include "vocabulary/extra_rows.h"

namespace kinglet::train {
namespace {

constexpr int kBatchTokens = 512;
constexpr float kRate = 0.03F;

double sum_of_squares(Rows rows, int count, int width) {
  double sum = 1e-30;
  for (int row = 0; row < count; ++row) {
    for (const float value : std::span(rows[row], width)) sum += double{value} * value;
  }
  return sum;
}

class VocabularyTask final : public GradientTask {
 public:
  VocabularyTask(runtime::Engine& engine, const VocabularyOptions& options, VocabularyDataset dataset,
                 int capacity)
      : engine_(engine),
        options_(options),
        weights_(engine.weights()),
        compute_(compute_context_of(engine, capacity).with_model(engine.graph(), weights_)),
        extension_(std::move(dataset.extension)),
        schedule_(std::move(dataset.corpus), capacity, 0, options.seed) {}

  TaskSpec task_spec() const override {
    const CheckpointKey key = {
        engine_.info().checkpoint,
        {{"aim", options_.input_only ? "input-only vocabulary" : "vocabulary"},
         // The replay text, and so the new tokens, depend on these.
         {"CPU path and packed file", fmt::format("{} {:016x}", engine_.info().kernels, engine_.identity())},
         {"count of new tokens", std::to_string(extension_.size())},
         {"data checksum", fmt::format("{:016x}", schedule_.checksum())},
         {"seed", std::to_string(options_.seed)},
         {"start", std::to_string(static_cast<int>(options_.start))}},
        size() * sizeof(float),
        schedule_.sequences()};
    const std::size_t copy_bytes = size() * sizeof(float);  // one copy of the rows: initial or current
    return {key,
            schedule_.batches_per_epoch(),
            {options_.steps},
            options_.learning_rate > 0 ? options_.learning_rate : kRate,
            schedule_.bytes() + copy_bytes,
            Workspace::bytes(compute_) +
                vocabulary::ExtraRows::bytes(compute_.graph, weights_, extension_.size()) + 2 * copy_bytes +
                sizeof(float) * compute_.capacity * (extension_.size() + 2 * width())};
  }

  std::vector<float> initial_weights() const override { return std::vector<float>(size()); }

  StepLoss compute_gradient(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                            Report report) override {
    Buffers& buffers = prepare(weights, report);
    const bool distills = options_.start == VocabularyStart::kDistilled && cursor.epoch == 0;
    Batch batch = schedule_.next(cursor);
    const std::size_t parts = distills ? 2 : 1;
    if (distills) record_teacher_states(batch, sub_progress(report, 0, parts));
    if (options_.input_only) {
      for (Token& target : batch.targets) target = extension_.first_piece(target);
    }
    const Rows logit_grads =
        options_.input_only ? Rows()
                            : Rows{buffers.logit_grads.data(), static_cast<std::size_t>(extension_.size())};
    const auto hook = [&](Rows states, Rows state_gradient) {
      if (distills) set_distillation_gradient(batch.rows(), states, state_gradient);
      if (!options_.input_only)
        deltas_->add_output_gradient(batch.rows(), states, logit_grads, rows_in(buffers.scratch), gradient);
    };
    Trainable frozen;
    const Loss loss = buffers.workspace.run(
        batch,
        {.trainable = &frozen, .with_gradient = true, .extra_gradients = logit_grads, .output_hook = hook},
        sub_progress(report, parts - 1, parts));
    deltas_->add_input_gradient(batch, buffers.workspace.input_gradient(), gradient);
    return {loss.nats / std::numbers::ln2 / bytes_predicted(batch), static_cast<std::uint64_t>(batch.rows())};
  }

  HeldOut held_out_loss(std::span<const float> weights, std::span<float> /*scratch*/,
                        Report report) override {
    std::vector<Batch> batches = schedule_.held_out(0);
    if (weights.empty()) {
      for (const Batch& batch : std::exchange(batches, {})) {
        for (const Span span : batch.spans) batches.push_back(to_base_tokens(batch, span, extension_).batch);
      }
    }
    Buffers& buffers = prepare(weights, report);
    double nats = 0;
    double bytes = 0;
    for (std::size_t index = 0; index < batches.size(); ++index) {
      nats += buffers.workspace.run(batches[index], {}, sub_progress(report, index, batches.size())).nats;
      bytes += bytes_predicted(batches[index]);
    }
    return {nats / std::numbers::ln2 / bytes};
  }

  void write(const std::filesystem::path& path, Bytes stored, const format::Evaluation& evaluation,
             Report report) override {
    const std::span<const float> weights = as_floats(stored);
    prepare(weights, report);
    const std::vector<std::byte> extended =
        text::extend_tokenizer(engine_.file().checked(format::kTokenizerSection), extension_);
    vocabulary::write_pack(path, engine_.info().checkpoint,
                           {extension_, deltas_->token_rows(weights),
                            vocabulary::token_checksum_of(text::Tokenizer(extended), extension_)},
                           evaluation);
  }

  format::FileKind file_kind() const override { return vocabulary::kPackFile; }
  void release_workspace() override { buffers_.reset(); }

 private:
  // The working memory.
  struct Buffers {
    explicit Buffers(const VocabularyTask& task)
        : workspace(task.engine_, task.compute_),
          rows(task.compute_.graph, task.weights_, task.extension_.size()),
          logit_grads(std::size_t{1} * task.compute_.capacity * task.extension_.size()),
          scratch(std::size_t{1} * task.compute_.capacity * task.width()),
          teacher_states(scratch.size()) {}

    Workspace workspace;
    vocabulary::ExtraRows rows;
    std::vector<float> logit_grads;
    std::vector<float> scratch;
    std::vector<float> teacher_states;
  };

  int width() const { return compute_.graph.hidden_size(); }
  std::size_t size() const { return RowDeltas::size(compute_.graph, extension_.size(), options_.input_only); }
  Rows rows_in(std::vector<float>& floats) const {
    return {floats.data(), static_cast<std::size_t>(width())};
  }

  void attach_rows(const vocabulary::TokenRows& token_rows) {
    buffers_->rows.set(compute_.path, token_rows);
    buffers_->rows.attach(compute_.graph, weights_);
  }

  // Attaches the rows that `weights` stand for, quantized as inference will run them. Empty `weights` give
  // the base model.
  Buffers& prepare(std::span<const float> weights, Report report) {
    if (!buffers_) buffers_ = std::make_unique<Buffers>(*this);
    if (weights.empty()) {
      weights_ = engine_.weights();
      return *buffers_;
    }
    if (!deltas_) {
      vocabulary::TokenRows start = initial_rows(compute_, extension_, schedule_.tokens(), options_);
      attach_rows(start);
      Cursor first;
      const Batch sample = schedule_.next(first);
      ChannelStats states;
      const auto hook = [&](Rows output, Rows /*gradient*/) {
        states = ChannelStats::of(output, sample.rows(), width());
      };
      buffers_->workspace.run(sample, {.with_lm_loss = false, .output_hook = hook},
                              [&](double /*done*/) { report(0); });
      deltas_.emplace(compute_, extension_.first, std::move(start), std::move(states));
    }
    attach_rows(deltas_->token_rows(weights));
    return *buffers_;
  }

  double bytes_predicted(const Batch& batch) const {
    std::size_t bytes = 0;
    for (const Token piece : extension_.to_base_tokens(batch.targets))
      bytes += engine_.tokenizer().bytes(piece).size();
    return static_cast<double>(std::max<std::size_t>(bytes, 1));
  }

  // Distillation targets: each row's hidden state after its last piece, with the text in base tokens.
  void record_teacher_states(const Batch& batch, Report report) {
    for (std::size_t index = 0; index < batch.spans.size(); ++index) {
      const Span span = batch.spans[index];
      const BaseSequence base = to_base_tokens(batch, span, extension_);
      const auto hook = [&](Rows states, Rows /*gradient*/) {
        for (int row = 0; row < span.count; ++row)
          std::copy_n(states[base.last_rows[row]], width(),
                      rows_in(buffers_->teacher_states)[span.first + row]);
      };
      buffers_->workspace.run(base.batch, {.with_lm_loss = false, .output_hook = hook},
                              sub_progress(report, index, batch.spans.size()));
    }
  }

  // Replaces the next-token gradient with that of the squared error to the teacher's states, at the same
  // norm, so that the optimizer sees no change of scale when the first epoch ends.
  void set_distillation_gradient(int count, Rows states, Rows gradient) {
    const Rows errors = rows_in(buffers_->teacher_states);
    for (int row = 0; row < count; ++row) {
      for (int i = 0; i < width(); ++i) errors[row][i] = states[row][i] - errors[row][i];
    }
    const auto scale = static_cast<float>(
        std::sqrt(sum_of_squares(gradient, count, width()) / sum_of_squares(errors, count, width())));
    for (int row = 0; row < count; ++row) {
      for (int i = 0; i < width(); ++i) gradient[row][i] = scale * errors[row][i];
    }
  }

  runtime::Engine& engine_;
  VocabularyOptions options_;
  graph::Weights weights_;  // the engine's, and the new rows
  ComputeContext compute_;
  text::Extension extension_;
  BatchSchedule schedule_;
  std::optional<RowDeltas> deltas_;
  std::unique_ptr<Buffers> buffers_;
};

}  // namespace

std::unique_ptr<GradientTask> vocabulary_task(const std::shared_ptr<runtime::Engine>& engine,
                                              std::span<const std::string> texts,
                                              const VocabularyOptions& options, const Progress& progress) {
  check_steps_and_rate(options.steps, options.learning_rate);
  require_within("the new tokens", options.tokens, 0, text::kMaxNewTokens);
  if (options.start < VocabularyStart::kMean || options.start > VocabularyStart::kRandom)
    fail(ErrorCode::kInvalidArgument, "there is no start {}", static_cast<int>(options.start));
  if (engine->vocabulary() != nullptr)
    fail(ErrorCode::kInvalidArgument,
         "this model has a vocabulary pack already. Open it without, and train one pack on all the text.");
  engine->require_full_logits("training a vocabulary");
  const int capacity = batch_capacity(kBatchTokens, engine->graph());
  // Checks most of the budget before generating replay text, whose sequences would be refused one by one.
  std::ignore =
      runtime::Reservation(engine, Workspace::bytes(compute_context_of(*engine, capacity)), "training");
  return std::make_unique<VocabularyTask>(*engine, options,
                                          make_dataset(engine, texts, options, capacity, progress), capacity);
}

}  // namespace kinglet::train
