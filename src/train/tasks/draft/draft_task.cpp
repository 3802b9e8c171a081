#include "train/tasks/draft/draft_task.h"

#include "speculative/trained/draft_file.h"
#include "train/gradient_task.h"
#include "train/random.h"
#include "train/tasks/draft/data_generator.h"
#include "train/tasks/draft/muon.h"
#include "train/tasks/draft/objective.h"
#include "train/training_run.h"

namespace kinglet::train {
namespace {

constexpr int kDraftBatchTokens = 3072;
constexpr int kFrequentTokens = 8192;
constexpr std::size_t kHeldOutEvery = 16;
constexpr std::size_t kMaxHeldOutTokens = 16384;
constexpr float kDropout = 0.2F;

// The next exchanges that fit in one batch.
std::vector<RecordedReply> take_batch(std::span<const RecordedReply> exchanges, std::size_t& next) {
  std::vector<RecordedReply> taken;
  for (std::size_t tokens = 0; next < exchanges.size(); ++next) {
    tokens += exchanges[next].tokens.size();
    if (tokens > kDraftBatchTokens) break;
    taken.push_back(exchanges[next]);
  }
  return taken;
}

class DraftTask final : public GradientTask {
 public:
  DraftTask(runtime::Engine& engine, const std::filesystem::path& folder, const DraftTrainingOptions& options)
      : GradientTask(false),
        engine_(engine),
        options_(options),
        shape_(shape_for(engine.graph(), options.shared_layers)),
        replies_(engine, folder, depths_to_record(shape_, engine.graph())),
        statistics_(shape_) {}

  ReplyDataset& replies() { return replies_; }

  // Call it once all replies are recorded.
  void split() {
    std::size_t held_out_tokens = 0;
    for (const RecordedReply& exchange : replies_.exchanges()) {
      const bool is_held_out =
          (held_out_.size() + training_.size()) % kHeldOutEvery == 0 && held_out_tokens < kMaxHeldOutTokens;
      (is_held_out ? held_out_ : training_).push_back(exchange);
      if (is_held_out) held_out_tokens += exchange.tokens.size();
    }
    if (training_.empty())
      fail(ErrorCode::kInvalidArgument, "there are too few replies to train on. Allow more tokens or time.");
    training_tokens_ = replies_.tokens() - held_out_tokens;
    statistics_.measure(engine_.cpu_path(), shape_, replies_, engine_.graph().layer_count());
  }

  std::vector<StateSection> state() override {
    std::vector<StateSection> sections = GradientTask::state();
    sections.insert(sections.end(), {float_section("inputs", statistics_.inputs),
                                     float_section("means", statistics_.final_means),
                                     float_section("spreads", statistics_.final_deviations)});
    return sections;
  }

  void write(const std::filesystem::path& path, Bytes weights, const format::Evaluation& evaluation,
             Report /*report*/) override {
    const TrainingLock lock(engine_);
    std::ranges::copy(as_floats(weights), scratch().begin());
    export_draft(path, engine_, buffers().gemm, shape_, statistics_, {shape_, scratch()}, &evaluation);
  }

  format::FileKind file_kind() const override { return speculative::kDraftFile; }

 private:
  // The working memory.
  struct Buffers {
    explicit Buffers(const DraftTask& task)
        : gemm(compute_context_of(task.engine_, kDraftBatchTokens),
               std::max(task.shape_.frequent + kDraftBatchTokens, task.max_width())),
          network(gemm, task.shape_, task.statistics_, task.replies_, kDraftBatchTokens),
          objective(gemm, task.shape_, task.statistics_, task.replies_, kDraftBatchTokens),
          muon(gemm, task.shape_) {
      gemm.reserve_right(task.max_width(), kDraftBatchTokens);
    }

    Gemm gemm;
    DraftNetwork network;
    Objective objective;
    Muon muon;
  };

  int max_width() const {
    return std::max({shape_.taps() * shape_.hidden, 2 * shape_.mlp, shape_.outputs()});
  }
  Buffers& buffers() { return buffers_ ? *buffers_ : buffers_.emplace(*this); }
  void release_workspace() override { buffers_.reset(); }

  TaskSpec task_spec() const override {
    constexpr std::uint64_t kHeapBytes = 2'000'000;  // the lists of a batch's rows, and of the head's columns
    CheckpointKey key = draft_key(engine_, shape_);
    key.sequences = training_.size();
    // A batch's states are mapped from their files, with as much again read ahead.
    const std::uint64_t batch_bytes = 2 * kDraftBatchTokens * replies_.recording().token_bytes();
    return {.key = key,
            .batches_per_epoch = training_tokens_ / kDraftBatchTokens,
            .limits = {.epochs = options_.epochs},
            // The floor makes the check before recording hold for it too.
            .persistent_bytes =
                std::max<std::uint64_t>(3 * replies_.exchanges().size() * sizeof(RecordedReply), kHeapBytes),
            .working_bytes = Pages::reserved_by([this] { const Buffers unused(*this); }) + batch_bytes +
                             key.weight_bytes + kHeapBytes,
            .tokens_per_epoch = training_tokens_,
            .other_options = fmt::format(" {}", options_.seed)};
  }

  std::vector<float> initial_weights() const override {
    return Parameters::random_init(shape_, options_.seed);
  }

  std::vector<RecordedReply> next_exchanges(Cursor& cursor) {
    if (std::exchange(shuffled_epoch_, cursor.epoch) != cursor.epoch) {
      std::mt19937_64 random = random_stream(options_.seed + cursor.epoch, 1);
      shuffled_ = training_;
      shuffle(shuffled_, random);
    }
    return take_batch(shuffled_, cursor.next);
  }

  StepLoss compute_gradient(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                            Report report) override {
    std::vector<RecordedReply> chosen = next_exchanges(cursor);
    // Drops an epoch's last batch: Muon's steps all have the same size, so a few replies would weigh too
    // much.
    if (cursor.next == training_.size()) {
      cursor = {cursor.epoch + 1, 0};
      chosen = next_exchanges(cursor);
      cursor.next = std::min(cursor.next, training_.size() - 1);
    }
    std::mt19937_64 random = random_stream(options_.seed + step_number() - 1, 2);
    const DraftBatch batch(std::move(chosen), DraftBatch::ChainStart::kAll, random);
    auto& [gemm, network, objective, muon] = buffers();
    TrainingLock lock(engine_, report, batch.size() / Objective::kChunkRows + 2);
    network.set_weights({shape_, weights});
    network.forward(batch, kDropout, random());
    const DraftMetrics metrics = objective.evaluate(batch, network, true, [&] { lock.end_part(); });
    replies_.release_pages();
    lock.end_part();
    network.backward(batch, {shape_, gradient});
    return {metrics.loss(), static_cast<std::uint64_t>(batch.tokens())};
  }

  bool update(OptimizerState& state, std::span<float> gradient) override {
    TrainingLock lock(engine_);
    return buffers().muon.update(state, gradient, step_number(), [&] { lock.end_part(); });
  }

  // The baseline is the untrained head.
  HeldOut held_out_loss(std::span<const float> weights, std::span<float> scratch, Report report) override {
    if (weights.empty()) std::ranges::copy(initial_weights(), scratch.begin());
    auto& [gemm, network, objective, muon] = buffers();
    std::mt19937_64 random = random_stream(0, 3);
    std::size_t next = 0;
    const auto report_batches = [&](double /*done*/) {
      report(static_cast<double>(next) / static_cast<double>(held_out_.size()));
    };
    TrainingLock lock(engine_, report_batches);
    network.set_weights({shape_, weights.empty() ? scratch : weights});
    DraftMetrics metrics;
    while (next < held_out_.size()) {
      const DraftBatch batch(take_batch(held_out_, next), DraftBatch::ChainStart::kReplies, random);
      network.forward(batch, 0, 0);
      metrics += objective.evaluate(batch, network, false, [&] { lock.end_part(); });
      replies_.release_pages();
    }
    return {metrics.loss(), metrics.first_accuracy()};
  }

  runtime::Engine& engine_;
  DraftTrainingOptions options_;
  speculative::Shape shape_;
  ReplyDataset replies_;
  Statistics statistics_;
  std::vector<RecordedReply> held_out_;
  std::vector<RecordedReply> training_;
  std::vector<RecordedReply> shuffled_;
  int shuffled_epoch_ = -1;
  std::uint64_t training_tokens_ = 0;
  std::optional<Buffers> buffers_;
};

}  // namespace

speculative::Shape shape_for(const graph::Graph& graph, int shared_layers) {
  const int hidden = graph.hidden_size();
  const int layers = graph.layer_count();
  speculative::Shape shape = {.hidden = hidden,
                              .shared_layers = shared_layers,
                              .depths = {std::max(layers * 3 / 4, std::min(layers, 2))},
                              .frequent = std::min(kFrequentTokens, graph.vocabulary()),
                              .width = std::max(hidden * 3 / 8 / 64, 1) * 64,
                              .mlp = kernels::round_up(hidden, 64),
                              .heads = std::max(hidden / 512, 1),
                              .blocks = 1};
  if (layers * 7 / 8 > shape.depths.back()) shape.depths.push_back(layers * 7 / 8);
  speculative::check_shape(shape, graph);
  return shape;
}

std::vector<int> depths_to_record(const speculative::Shape& shape, const graph::Graph& graph) {
  std::vector<int> depths = shape.depths;
  if (shape.shared_layers > 0) depths.insert(depths.begin(), shape.shared_layers);
  if (depths.back() < graph.layer_count()) depths.push_back(graph.layer_count());
  return depths;
}

// A draft fits every quantization of its checkpoint, and so does its training state.
CheckpointKey draft_key(const runtime::Engine& engine, const speculative::Shape& shape) {
  return {
      .model = engine.info().checkpoint,
      .settings = {{"aim", "draft"},
                   {"shape", fmt::format("layers {} width {} mlp {} heads {} blocks {}", shape.shared_layers,
                                         shape.width, shape.mlp, shape.heads, shape.blocks)},
                   {"weights' precision", "any"}},
      .weight_bytes = Parameters::size(shape) * sizeof(float),
      .data_may_grow = true};
}

void export_draft(const std::filesystem::path& path, const runtime::Engine& engine, Gemm& gemm,
                  const speculative::Shape& shape, const Statistics& statistics, const Parameters& parameters,
                  const format::Evaluation* evaluation) {
  // Folds the standardization into the output layer, so that it gives the LM head's input directly.
  const MatrixView output = parameters.matrices[speculative::kOutput];
  for (int row = 0; row < shape.hidden; ++row) {
    for (float& weight : std::span(output.data[row], output.columns))
      weight *= statistics.final_deviations[row];
    parameters.bias[row] =
        parameters.bias[row] * statistics.final_deviations[row] + statistics.final_means[row];
  }
  std::vector<PackedOperand> packed(parameters.matrices.size());
  speculative::Weights weights = {shape, {}, statistics.inputs.data(), parameters.bias.data()};
  for (std::size_t part = 0; part < packed.size(); ++part) {
    gemm.pack(parameters.matrices[part], tensor::BitWidth::k8, packed[part]);
    weights.matrices.push_back(packed[part].matrix());
  }
  speculative::write_draft(path, engine.info().checkpoint, weights, evaluation);
}

std::unique_ptr<Task> draft_task(const std::shared_ptr<runtime::Engine>& engine, TrainingData prompts,
                                 const std::filesystem::path& folder, const DraftTrainingOptions& options,
                                 FunctionRef<bool(std::uint64_t tokens)> wants_more) {
  engine->require_full_logits("training a draft");
  require_within("the epochs", options.epochs, 1, 1000);
  const PromptSource source(std::move(prompts), options.seed);
  create_private_folder(folder);
  auto task = std::make_unique<DraftTask>(*engine, folder, options);
  TrainingRun::check_budget(engine, task->spec());  // before the slow part
  if (wants_more(task->replies().tokens())) {
    DataGenerator generator(engine, source, task->replies(), options.seed);
    const Result<void> recorded = guarded([&] {
      generator.step();
      while (wants_more(generator.tokens())) generator.step();
    });
    generator.finish();
    unwrap(recorded);
  }
  task->split();
  return task;
}

}  // namespace kinglet::train
