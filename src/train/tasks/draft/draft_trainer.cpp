#include "train/tasks/draft/draft_trainer.h"

#include <climits>
#include <cstring>

#include "base/error.h"
#include "format/model_file.h"
#include "speculative/draft_file.h"
#include "train/compute/workspace.h"
#include "train/random.h"

namespace kinglet::train {
namespace {

constexpr format::FileKind kDraftCheckpointFile = {7, 1, "draft's training checkpoint",
                                                   "Delete it to start again"};

constexpr int kFrequentTokens = 8192;
constexpr std::size_t kHeldOutEvery = 16;
constexpr std::size_t kMaxHeldOutTokens = 16384;
constexpr float kDropout = 0.2F;

// The next exchanges that fit in one batch.
std::vector<RecordedReply> take_batch(std::span<const RecordedReply> exchanges, std::uint64_t& next) {
  std::vector<RecordedReply> taken;
  for (std::size_t tokens = 0; next < exchanges.size(); ++next) {
    tokens += exchanges[next].tokens.size();
    if (tokens > DraftTrainer::kBatchTokens) break;
    taken.push_back(exchanges[next]);
  }
  return taken;
}

template <class AnyMuon, class AnyStatistics>
auto tensors_of(AnyMuon& muon, AnyStatistics& statistics) {
  return std::array{
      std::pair("weights", &muon.weights.values),   std::pair("average", &muon.average.values),
      std::pair("momentum", &muon.momentum.values), std::pair("inputs", &statistics.inputs),
      std::pair("means", &statistics.final_means),  std::pair("spreads", &statistics.final_deviations)};
}

std::array<std::uint64_t, 5> read_counters(const format::Container& file) {
  std::array<std::uint64_t, 5> counters{};
  const Bytes bytes = file.checked("counters");
  if (bytes.size() != sizeof counters) file.fail_damaged("its counters have the wrong size");
  std::memcpy(counters.data(), bytes.data(), sizeof counters);
  return counters;
}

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

void export_draft(const std::filesystem::path& path, const runtime::Engine& engine, Gemm& gemm,
                  const speculative::Shape& shape, const Statistics& statistics, Parameters& parameters,
                  const format::Evaluation* evaluation) {
  // Folds the standardization into the output layer, so that it gives the LM head's input directly.
  const MatrixView output = parameters.matrix(speculative::kOutput);
  const std::span<float> bias = parameters.bias();
  for (int row = 0; row < shape.hidden; ++row) {
    for (float& weight : std::span(output.data[row], output.columns))
      weight *= statistics.final_deviations[row];
    bias[row] = bias[row] * statistics.final_deviations[row] + statistics.final_means[row];
  }
  std::vector<PackedOperand> packed(parameters.matrices());
  speculative::Weights weights = {shape, {}, statistics.inputs.data(), bias.data()};
  for (int part = 0; part < parameters.matrices(); ++part) {
    gemm.pack(parameters.matrix(part), tensor::BitWidth::k8, packed[part]);
    weights.matrices.push_back(packed[part].matrix());
  }
  speculative::write_draft(path, engine.info().checkpoint, weights, evaluation);
}

DraftTrainer::DraftTrainer(runtime::Engine& engine, const speculative::Shape& shape,
                           const ReplyDataset& replies, std::uint64_t seed)
    : engine_(engine),
      shape_(shape),
      seed_(seed),
      gemm_(compute_context_of(engine, kBatchTokens),
            std::max({shape.frequent + kBatchTokens, shape.taps() * shape.hidden, 2 * shape.mlp,
                      shape.outputs()})),
      statistics_(engine.cpu_path(), shape, replies, engine.graph().layer_count()),
      network_(gemm_, shape, statistics_, replies, kBatchTokens),
      objective_(gemm_, shape, statistics_, replies, kBatchTokens),
      muon_(gemm_, shape, Parameters::random_init(shape, seed)),
      gradient_(shape) {
  std::size_t held_out_tokens = 0;
  for (const RecordedReply& exchange : replies.exchanges()) {
    const bool is_held_out =
        (held_out_.size() + training_.size()) % kHeldOutEvery == 0 && held_out_tokens < kMaxHeldOutTokens;
    (is_held_out ? held_out_ : training_).push_back(exchange);
    if (is_held_out) held_out_tokens += exchange.tokens.size();
  }
  if (training_.empty())
    fail(ErrorCode::kInvalidArgument, "there are too few replies to train on. Allow more tokens or time.");
  training_tokens_ = replies.tokens() - held_out_tokens;
  shuffle();
}

void DraftTrainer::shuffle() {
  order_ = training_;
  std::mt19937_64 random = random_stream(seed_ + position_.epoch, 1);
  train::shuffle(order_, random);
}

void DraftTrainer::step() {
  const runtime::PassRunner::ExclusiveLock lock = engine_.runner().lock_exclusive();
  std::mt19937_64 random = random_stream(seed_ + muon_.steps, 2);
  std::vector<RecordedReply> chosen = take_batch(order_, position_.next);
  // Drops an epoch's last batch: Muon's steps all have the same size, so a few replies would weigh too much.
  if (position_.next == order_.size()) {
    ++position_.epoch;
    position_.next = 0;
    shuffle();
    chosen = take_batch(order_, position_.next);
  }
  const DraftBatch batch(std::move(chosen), DraftBatch::ChainStart::kAll, random);
  network_.set_weights(muon_.weights);
  network_.forward(batch, kDropout, random());
  objective_.evaluate(batch, network_, true);
  network_.backward(batch, gradient_);
  muon_.update(gradient_);
  position_.tokens += batch.tokens();
}

DraftMetrics DraftTrainer::evaluate() {
  const runtime::PassRunner::ExclusiveLock lock = engine_.runner().lock_exclusive();
  std::mt19937_64 random = random_stream(0, 3);
  network_.set_weights(muon_.average);
  DraftMetrics metrics;
  for (std::uint64_t next = 0; next < held_out_.size();) {
    const DraftBatch batch(take_batch(held_out_, next), DraftBatch::ChainStart::kReplies, random);
    network_.forward(batch, 0, 0);
    metrics += objective_.evaluate(batch, network_, false);
  }
  return metrics;
}

void DraftTrainer::write_draft(const std::filesystem::path& path, const format::Evaluation* evaluation) {
  const runtime::PassRunner::ExclusiveLock lock = engine_.runner().lock_exclusive();
  gradient_.values = muon_.average.values;  // unused between steps
  export_draft(path, engine_, gemm_, shape_, statistics_, gradient_, evaluation);
}

std::string DraftTrainer::description() const {
  return fmt::format("{} layers {} width {} mlp {} heads {} blocks {}", engine_.info().checkpoint,
                     shape_.shared_layers, shape_.width, shape_.mlp, shape_.heads, shape_.blocks);
}

void DraftTrainer::save(const std::filesystem::path& path) const {
  format::ContainerWriter file(path, kDraftCheckpointFile, AtomicFile::Readers::kOwner);
  file.add("description", description());
  file.add("counters", std::array<std::uint64_t, 5>{static_cast<std::uint64_t>(muon_.steps), position_.tokens,
                                                    position_.epoch, position_.next, training_.size()});
  for (const auto& [name, list] : tensors_of(muon_, statistics_)) file.add(name, *list);
  file.commit();
}

std::uint64_t DraftTrainer::saved_tokens(const std::filesystem::path& path) {
  const InputFile input(path);
  const Pages pages(input, 0, input.size());
  return read_counters(format::Container(pages.bytes(), input.name(), kDraftCheckpointFile))[1];
}

void DraftTrainer::restore(const std::filesystem::path& path) {
  const InputFile input(path);
  const Pages pages(input, 0, input.size());
  const format::Container file(pages.bytes(), input.name(), kDraftCheckpointFile);
  if (file.checked_text("description") != description())
    fail(ErrorCode::kWrongModel, "{} comes from training another draft. Delete it to start again.",
         file.name());
  file.verify({});
  const auto [steps, tokens, epoch, next, exchanges] = read_counters(file);
  if (steps > INT_MAX / 2 || next > exchanges) file.fail_damaged("its counters contradict each other");
  const auto lists = tensors_of(muon_, statistics_);
  for (const auto& [name, list] : lists) format::read_floats(file, name, list->size());

  for (const auto& [name, list] : lists)
    std::copy_n(format::read_floats(file, name, list->size()), list->size(), list->begin());
  objective_.load_head();
  muon_.steps = static_cast<int>(steps);
  position_ = {tokens, epoch, exchanges == training_.size() ? next : 0};
  shuffle();
}

}  // namespace kinglet::train
