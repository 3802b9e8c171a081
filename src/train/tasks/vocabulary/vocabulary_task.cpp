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

double squares_of(Rows rows, int count, int width) {
  double sum = 1e-30;
  for (int row = 0; row < count; ++row) {
    for (const float value : std::span(rows[row], width)) sum += double{value} * value;
  }
  return sum;
}

class VocabularyTask final : public Task {
 public:
  VocabularyTask(runtime::Engine& engine, const VocabularyOptions& options, VocabularyDataset material,
                 int capacity)
      : engine_(engine),
        options_(options),
        weights_(engine.weights()),
        compute_{engine.path(), engine.graph(), weights_, engine.workers(), engine.info().prompt_threads,
                 capacity},
        extension_(std::move(material.extension)),
        schedule_(std::move(material.corpus), capacity, 0, options.seed) {}

  TaskSpec outline() const override {
    const CheckpointKey origin = {
        engine_.info().checkpoint,
        {{"aim", options_.input_only ? "input-only vocabulary" : "vocabulary"},
         // The replay text, and so the new tokens, depend on these.
         {"CPU path and packed file", fmt::format("{} {:016x}", engine_.info().kernels, engine_.identity())},
         {"count of new tokens", std::to_string(extension_.size())},
         {"data checksum", fmt::format("{:016x}", schedule_.checksum())},
         {"seed", std::to_string(options_.seed)},
         {"start", std::to_string(static_cast<int>(options_.start))}},
        size(),
        schedule_.sequences()};
    const std::size_t list = size() * sizeof(float);  // one copy of the rows: initial or current
    return {origin,
            schedule_.batches_in_pass(),
            options_.steps,
            options_.learning_rate > 0 ? options_.learning_rate : kRate,
            schedule_.bytes() + list,
            Workspace::bytes(compute_) +
                vocabulary::ExtraRows::bytes(compute_.graph, weights_, extension_.size()) + 2 * list +
                sizeof(float) * compute_.capacity * (extension_.size() + 2 * width())};
  }

  std::vector<float> start() const override { return std::vector<float>(size()); }

  StepLoss learn(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                 Report report) override {
    Desk& desk = desk_with(weights, report);
    const bool distils = options_.start == VocabularyStart::kDistilled && cursor.pass == 0;
    Batch batch = schedule_.next(cursor);
    const std::size_t parts = distils ? 2 : 1;
    if (distils) record_old_states(batch, part_of(report, 0, parts));
    if (options_.input_only) {
      for (Token& target : batch.targets) target = extension_.first_piece(target);
    }
    const Rows slopes =
        options_.input_only ? Rows() : Rows{desk.slopes.data(), static_cast<std::size_t>(extension_.size())};
    const auto judge = [&](Rows states, Rows state_gradient) {
      if (distils) pull_to_old_states(batch.rows(), states, state_gradient);
      if (!options_.input_only)
        moves_->add_output_gradient(batch.rows(), states, slopes, rows_in(desk.scratch), gradient);
    };
    Frozen frozen;
    const Loss loss = desk.workspace.run(
        batch, {.trainable = &frozen, .learns = true, .extra_gradients = slopes, .judge = judge},
        part_of(report, parts - 1, parts));
    moves_->add_input_gradient(batch, desk.workspace.input_gradient(), gradient);
    return {loss.nats / std::numbers::ln2 / bytes_predicted(batch), static_cast<std::uint64_t>(batch.rows())};
  }

  double held_out_loss(std::span<const float> weights, std::span<float> /*scratch*/, Report report) override {
    std::vector<Batch> batches = schedule_.held_out(0);
    if (weights.empty()) {
      for (const Batch& batch : std::exchange(batches, {})) {
        for (const Span span : batch.spans) batches.push_back(respell(batch, span, extension_).batch);
      }
    }
    Desk& desk = desk_with(weights, report);
    double nats = 0;
    double bytes = 0;
    for (std::size_t index = 0; index < batches.size(); ++index) {
      nats += desk.workspace.run(batches[index], {}, part_of(report, index, batches.size())).nats;
      bytes += bytes_predicted(batches[index]);
    }
    return nats / std::numbers::ln2 / bytes;
  }

  void write(const std::filesystem::path& path, std::span<const float> weights,
             const format::Evaluation& evaluation, Report report) override {
    desk_with(weights, report);
    const std::vector<std::byte> extended =
        text::extend_tokenizer(engine_.file().checked(format::kTokenizerSection), extension_);
    vocabulary::write_pack(path, engine_.info().checkpoint,
                           {extension_, moves_->numbers(weights),
                            vocabulary::spelling_of(text::Tokenizer(extended), extension_)},
                           evaluation);
  }

  format::FileKind file_kind() const override { return vocabulary::kPackFile; }
  void rest() override { desk_.reset(); }

 private:
  // The working memory.
  struct Desk {
    explicit Desk(const VocabularyTask& subject)
        : workspace(subject.engine_, subject.compute_),
          rows(subject.compute_.graph, subject.weights_, subject.extension_.size()),
          slopes(std::size_t{1} * subject.compute_.capacity * subject.extension_.size()),
          scratch(std::size_t{1} * subject.compute_.capacity * subject.width()),
          old_states(scratch.size()) {}

    Workspace workspace;
    vocabulary::ExtraRows rows;
    std::vector<float> slopes;
    std::vector<float> scratch;
    std::vector<float> old_states;
  };

  int width() const { return compute_.graph.hidden_size(); }
  std::size_t size() const { return RowDeltas::size(compute_.graph, extension_.size(), options_.input_only); }
  Rows rows_in(std::vector<float>& floats) const {
    return {floats.data(), static_cast<std::size_t>(width())};
  }

  void use(const vocabulary::TokenRows& numbers) {
    desk_->rows.set(compute_.path, numbers);
    desk_->rows.attach(compute_.graph, weights_);
  }

  // Attaches the rows that `weights` stand for, quantized as inference will run them. Empty `weights` give
  // the base model.
  Desk& desk_with(std::span<const float> weights, Report report) {
    if (!desk_) desk_ = std::make_unique<Desk>(*this);
    if (weights.empty()) {
      weights_ = engine_.weights();
      return *desk_;
    }
    if (!moves_) {
      vocabulary::TokenRows start = starting_rows(compute_, extension_, schedule_.tokens(), options_);
      use(start);
      Cursor first;
      const Batch sample = schedule_.next(first);
      ChannelStats states;
      const auto judge = [&](Rows output, Rows /*gradient*/) {
        states = ChannelStats::of(output, sample.rows(), width());
      };
      desk_->workspace.run(sample, {.predicts = false, .judge = judge}, [&](double /*done*/) { report(0); });
      moves_.emplace(compute_, extension_.first, std::move(start), std::move(states));
    }
    use(moves_->numbers(weights));
    return *desk_;
  }

  double bytes_predicted(const Batch& batch) const {
    std::size_t bytes = 0;
    for (const Token piece : extension_.old_spelling(batch.targets))
      bytes += engine_.tokenizer().bytes(piece).size();
    return static_cast<double>(std::max<std::size_t>(bytes, 1));
  }

  // Distillation targets: each row's hidden state after its last piece, with the text in base tokens.
  void record_old_states(const Batch& batch, Report report) {
    for (std::size_t index = 0; index < batch.spans.size(); ++index) {
      const Span span = batch.spans[index];
      const Respelt old = respell(batch, span, extension_);
      const auto judge = [&](Rows states, Rows /*gradient*/) {
        for (int row = 0; row < span.count; ++row)
          std::copy_n(states[old.last_rows[row]], width(), rows_in(desk_->old_states)[span.first + row]);
      };
      desk_->workspace.run(old.batch, {.predicts = false, .judge = judge},
                           part_of(report, index, batch.spans.size()));
    }
  }

  // Replaces the next-token gradient with that of the squared error to the teacher's states, at the same
  // norm, so that the optimizer sees no change of scale when the first epoch ends.
  void pull_to_old_states(int count, Rows states, Rows gradient) {
    const Rows errors = rows_in(desk_->old_states);
    for (int row = 0; row < count; ++row) {
      for (int i = 0; i < width(); ++i) errors[row][i] = states[row][i] - errors[row][i];
    }
    const auto scale = static_cast<float>(
        std::sqrt(squares_of(gradient, count, width()) / squares_of(errors, count, width())));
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
  std::optional<RowDeltas> moves_;
  std::unique_ptr<Desk> desk_;
};

}  // namespace

std::unique_ptr<Task> vocabulary_task(const std::shared_ptr<runtime::Engine>& engine,
                                      std::span<const std::string> texts, const VocabularyOptions& options,
                                      const Progress& progress) {
  check_steps_and_rate(options.steps, options.learning_rate);
  require_within("the new tokens", options.tokens, 0, text::kMaxNewTokens);
  if (options.start < VocabularyStart::kMean || options.start > VocabularyStart::kRandom)
    fail(ErrorCode::kInvalidArgument, "there is no start {}", static_cast<int>(options.start));
  if (engine->vocabulary() != nullptr)
    fail(ErrorCode::kInvalidArgument,
         "this model has a vocabulary pack already. Open it without, and train one pack on all the text.");
  engine->require_all_outputs("training a vocabulary");
  const int capacity = batch_capacity(kBatchTokens, engine->graph());
  // Checks most of the budget before generating replay text, whose sequences would be refused one by one.
  std::ignore =
      runtime::Reservation(engine, Workspace::bytes(compute_context_of(*engine, capacity)), "training");
  return std::make_unique<VocabularyTask>(*engine, options,
                                          make_dataset(engine, texts, options, capacity, progress), capacity);
}

}  // namespace kinglet::train
