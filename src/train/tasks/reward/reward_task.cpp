// Bradley-Terry loss: a difference of scores is the log-odds of a preference. The head's weights are on
// standardized features and have a Gaussian prior (L2), since there are fewer pairs than features.
#include "train/tasks/reward/reward_task.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "graph/truncate.h"
#include "runtime/reward/reward_file.h"
#include "train/placement.h"
#include "train/tasks/adapter_task.h"
#include "train/tasks/reward/pair_features.h"

namespace kinglet::train {
namespace {

constexpr std::size_t kStandardPairs = 32;  // used to estimate the features' scales
constexpr float kPriorMargin = 2;           // a margin's standard deviation under the prior
constexpr float kHeadRate = 0.01F;
constexpr float kLoraRate = 5e-4F;
constexpr std::size_t kSettlingSteps = 300;  // for a head alone, after the first epoch

double dot(const kernels::FloatKernels& floats, std::span<const float> a, const float* b) {
  float sum = 0;
  floats.dots(a.data(), {b, false, 0, 1}, static_cast<int>(a.size()), &sum);
  return sum;
}

void add_times(const kernels::FloatKernels& floats, double factor, const float* x, std::span<float> out) {
  const auto narrow = static_cast<float>(factor);
  floats.add_weighted(&narrow, {x, false, 0, 1}, static_cast<int>(out.size()), out.data());
}

int layers_of(const graph::Graph& graph, const RewardOptions& options) {
  const int least = graph::min_truncated_layers(graph);
  if (options.layers == 0) return std::max(graph.layer_count() / 2, least);
  require_within("the layers", options.layers, least, graph.layer_count());
  return options.layers;
}

// The base of the head-only and LoRA tasks. In both, the head's weights come first in the array.
class RewardTask : public Task {
 public:
  format::FileKind file_kind() const override { return runtime::kRewardFile; }
  void rest() override { pooler_.reset(); }

 protected:
  // `gain` multiplies the head's effective learning rate.
  RewardTask(const std::shared_ptr<runtime::Engine>& engine, std::span<const Preference> preferences,
             const RewardOptions& options, float gain)
      : engine_(engine),
        options_(options),
        front_(graph::truncated_graph(engine->graph(), layers_of(engine->graph(), options))),
        capacity_(batch_capacity(options.batch_tokens, front_)),
        pairs_(*engine, preferences, capacity_, options.seed),
        gain_(gain) {}

  const kernels::FloatKernels& floats() const { return *engine_->path().floats; }
  std::size_t features() const { return runtime::feature_count(front_); }
  std::span<const Pair> standard_pairs() const {
    return pairs_.trained().first(std::min(kStandardPairs, pairs_.trained().size()));
  }

  TaskSpec outline_with(std::size_t weights, std::size_t usual_steps, float usual_rate) const {
    const CheckpointKey origin = {engine_->info().checkpoint,
                                  {{"aim", "reward model"},
                                   {"batch size", std::to_string(capacity_)},
                                   {"count of layers", std::to_string(front_.layer_count())},
                                   {"data checksum", fmt::format("{:016x}", pairs_.checksum())},
                                   {"rank", std::to_string(options_.rank)},
                                   {"seed", std::to_string(options_.seed)}},
                                  weights,
                                  pairs_.trained().size()};
    return {origin,
            pairs_.batches_in(pairs_.trained()),
            options_.steps > 0 ? options_.steps : static_cast<int>(usual_steps),
            options_.learning_rate > 0 ? options_.learning_rate : usual_rate,
            pairs_.bytes(),
            0,
            runtime::Pooler::bytes(*engine_, front_, capacity_ / 2)};
  }

  void read(PairFeatures& readings, std::size_t count, Report report) {
    const auto pooler = [&]() -> runtime::Pooler& {
      return pooler_ ? *pooler_ : pooler_.emplace(engine_, front_, nullptr, capacity_ / 2);
    };
    readings.read(count, pooler, report);
  }

  // Estimates the features' scales, once. `extracted` is the cache for the first training pairs.
  void standardise(PairFeatures& readings, Report report) {
    if (!units_.empty()) return;
    const std::size_t count = standard_pairs().size();
    read(readings, count, [&](double /*done*/) { report(0); });
    std::vector<float> units(features());
    for (std::size_t pair = 0; pair < count; ++pair) {
      for (std::size_t i = 0; i < units.size(); ++i)
        units[i] += readings[pair][i] * readings[pair][i] / static_cast<float>(count);
    }
    for (const std::span<float> half :
         {std::span(units).first(units.size() / 2), std::span(units).last(units.size() / 2)}) {
      // A variance floor: so few pairs can badly underestimate a feature's variance.
      const float least =
          std::accumulate(half.begin(), half.end(), 1e-9F) / static_cast<float>(half.size()) / 10;
      for (float& unit : half)
        unit = gain_ * kPriorMargin / std::sqrt((unit + least) * static_cast<float>(features()));
    }
    units_ = std::move(units);
  }

  std::vector<float> head_of(std::span<const float> weights) const {
    std::vector<float> head(features());
    floats().multiply(weights.data(), units_.data(), static_cast<int>(head.size()), head.data());
    return head;
  }

  // Converts `gradient` from head_of()'s units to the weights', and adds the prior's term, for a mean loss
  // that stands for `pair_count` pairs.
  void finish_gradient(std::span<const float> weights, std::size_t evidence,
                       std::span<float> gradient) const {
    for (std::size_t i = 0; i < features(); ++i)
      gradient[i] = gradient[i] * units_[i] + gain_ * gain_ * weights[i] / static_cast<float>(evidence);
  }

  static std::uint64_t tokens_in(std::span<const Pair> pairs) {
    return std::accumulate(pairs.begin(), pairs.end(), std::uint64_t{0},
                           [](std::uint64_t sum, const Pair& pair) { return sum + pair.size(); });
  }

  const std::shared_ptr<runtime::Engine>& engine() const { return engine_; }
  const RewardOptions& options() const { return options_; }
  const graph::Graph& front() const { return front_; }
  int capacity() const { return capacity_; }
  const Pairs& pairs() const { return pairs_; }

 private:
  std::shared_ptr<runtime::Engine> engine_;
  RewardOptions options_;
  graph::Graph front_;
  int capacity_;
  Pairs pairs_;
  float gain_;
  std::vector<float> units_;  // a weight times its scale is the feature's coefficient
  std::optional<runtime::Pooler> pooler_;
};

// The model is frozen, so each step caches a few more pairs' features and then trains on all cached pairs.
class RewardHeadTask final : public RewardTask {
 public:
  RewardHeadTask(const std::shared_ptr<runtime::Engine>& engine, std::span<const Preference> preferences,
                 const RewardOptions& options)
      : RewardTask(engine, preferences, options, 1),
        trained_(pairs().trained(), features(), "trained"),
        held_out_(pairs().held_out(), features(), "held_out") {}

  TaskSpec outline() const override {
    TaskSpec outline =
        outline_with(features(), pairs().batches_in(pairs().trained()) + kSettlingSteps, kHeadRate);
    outline.lasting_bytes += trained_.bytes() + held_out_.bytes();
    outline.can_overfit = false;
    return outline;
  }

  std::vector<float> start() const override { return std::vector<float>(features()); }

  StepLoss learn(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                 Report report) override {
    standardise(trained_, report);
    const bool is_new = cursor.pass == 0;
    const std::span<const Pair> batch = pairs().next(cursor);
    read(trained_, cursor.pass == 0 ? cursor.next : pairs().trained().size(), report);
    const std::vector<float> head = head_of(weights);
    const auto count = static_cast<double>(trained_.size());
    double loss = 0;
    for (std::size_t index = 0; index < trained_.size(); ++index) {
      const double margin = dot(floats(), head, trained_[index].data());
      const float chance = pairs().trained()[index].chance;
      loss += pair_loss(chance, margin) / count;
      add_times(floats(), pair_gradient(chance, margin) / count, trained_[index].data(), gradient);
    }
    finish_gradient(weights, trained_.size(), gradient);
    report(1);
    return {loss, is_new ? tokens_in(batch) : 0};
  }

  double held_out_loss(std::span<const float> weights, std::span<float> /*scratch*/, Report report) override {
    if (weights.empty()) return std::numbers::ln2;
    standardise(trained_, report);
    read(held_out_, pairs().held_out().size(), report);
    const std::vector<float> head = head_of(weights);
    double loss = 0;
    for (std::size_t index = 0; index < held_out_.size(); ++index)
      loss += pair_loss(pairs().held_out()[index].chance, dot(floats(), head, held_out_[index].data()));
    return loss / static_cast<double>(held_out_.size());
  }

  void write(const std::filesystem::path& path, std::span<const float> weights,
             const format::Evaluation& evaluation, Report report) override {
    standardise(trained_, report);
    runtime::write_reward_file(path, *engine(), {front().layer_count(), head_of(weights)}, evaluation);
  }

  std::map<std::size_t, double> known_margins(std::span<const float> weights) const override {
    const std::vector<float> head = head_of(weights);
    std::map<std::size_t, double> margins;
    for (const PairFeatures* readings : {&trained_, &held_out_}) {
      for (std::size_t index = 0; index < readings->size(); ++index) {
        const Pair& pair = readings->pair(index);
        // Scoring allows more tokens than training, so a truncated exchange may score differently.
        if (std::max(pair.chosen.size(), pair.rejected.size()) < capacity() / 2)
          margins[pair.place] = dot(floats(), head, (*readings)[index].data());
      }
    }
    return margins;
  }

  void save(format::ContainerWriter& file) const override {
    trained_.save(file);
    held_out_.save(file);
  }

  void restore(const format::Container& file) override {
    PairFeatures trained = trained_.restored(file);
    held_out_ = held_out_.restored(file);
    trained_ = std::move(trained);
  }

 private:
  PairFeatures trained_;
  PairFeatures held_out_;
};

class RewardLoraTask final : public RewardTask {
 public:
  RewardLoraTask(const std::shared_ptr<runtime::Engine>& engine, std::span<const Preference> preferences,
                 const RewardOptions& options)
      : RewardTask(engine, preferences, options, kHeadRate / kLoraRate),
        compute_{engine->path(), front(), engine->weights(), engine->workers(), engine->info().prompt_threads,
                 capacity()},
        shape_(front(), {.rank = options.rank, .placement = options.placement}),
        standard_(standard_pairs(), features(), "trained") {}

  TaskSpec outline() const override {
    TaskSpec outline =
        outline_with(features() + shape_.size(), 2 * pairs().batches_in(pairs().trained()), kLoraRate);
    outline.origin.settings["placement"] = placed_names(front(), options().placement);
    outline.lasting_bytes += standard_.bytes();
    outline.working_bytes =
        Workspace::bytes(compute_) + Lora::bytes(compute_, shape_) + shape_.rounding_bytes();
    return outline;
  }

  std::vector<float> start() const override {
    std::vector<float> weights = shape_.start(compute_, {}, options().seed);
    weights.insert(weights.begin(), features(), 0);
    return weights;
  }

  StepLoss learn(Cursor& cursor, std::span<const float> weights, std::span<float> gradient,
                 Report report) override {
    prepare(report);
    const std::span<const Pair> batch = pairs().next(cursor);
    Lora lora(compute_, shape_, weights.subspan(features()), gradient.subspan(features()));
    const double loss = run(batch, head_of(weights), lora, gradient.first(features()), report);
    finish_gradient(weights, pairs().trained().size(), gradient);
    return {loss / static_cast<double>(batch.size()), tokens_in(batch)};
  }

  double held_out_loss(std::span<const float> weights, std::span<float> spare, Report report) override {
    if (weights.empty()) return std::numbers::ln2;
    prepare(report);
    shape_.round(weights.subspan(features()), spare);
    Lora lora(compute_, shape_, spare, {});
    std::span<const Pair> left = pairs().held_out();
    double loss = 0;
    for (std::size_t index = 0, count = pairs().batches_in(left); index < count; ++index) {
      const std::span<const Pair> batch = pairs().batch_of(left);
      loss += run(batch, head_of(weights), lora, {}, part_of(report, index, count));
      left = left.subspan(batch.size());
    }
    return loss / static_cast<double>(pairs().held_out().size());
  }

  void write(const std::filesystem::path& path, std::span<const float> weights,
             const format::Evaluation& evaluation, Report report) override {
    prepare(report);
    runtime::write_reward_file(
        path, *engine(),
        {front().layer_count(), head_of(weights),
         adapter::quantize_tensors(front(), shape_.tensors(weights.subspan(features())))},
        evaluation);
  }

  void rest() override {
    RewardTask::rest();
    workspace_.reset();
  }

 private:
  void prepare(Report report) {
    standardise(standard_, report);
    RewardTask::rest();
    if (!workspace_) workspace_.emplace(*engine(), compute_);
  }

  // Calls visit(row, offset, share) for each term of an exchange's features, as a Pooler sums them.
  template <class Visit>
  void for_each_term(const runtime::RewardInput& exchange, int first, const Visit& visit) const {
    for (int row = exchange.reply_start; row < exchange.size(); ++row)
      visit(first + row, 0, 1.0 / (exchange.size() - exchange.reply_start));
    visit(first + exchange.size() - 1, front().hidden_size(), 1.0);
  }

  // Returns the summed loss. Unless `head_gradient` is empty, it and `lora` get the mean loss's gradient.
  double run(std::span<const Pair> pairs, std::span<const float> head, Lora& lora,
             std::span<float> head_gradient, Report report) {
    Batch batch;
    for (const Pair& pair : pairs) {
      for (const runtime::RewardInput* exchange : {&pair.chosen, &pair.rejected}) {
        batch.spans.push_back({batch.rows(), exchange->size()});
        batch.tokens.insert(batch.tokens.end(), exchange->tokens.begin(), exchange->tokens.end());
      }
    }
    const bool learns = !head_gradient.empty();
    const std::size_t width = front().hidden_size();
    double loss = 0;
    const auto judge = [&](Rows states, Rows gradient) {
      for (int row = 0; learns && row < batch.rows(); ++row) std::fill_n(gradient[row], width, 0.0F);
      for (std::size_t index = 0; index < pairs.size(); ++index) {
        const auto for_both = [&](const auto& visit) {
          for_each_term(pairs[index].chosen, batch.spans[2 * index].first, visit);
          for_each_term(pairs[index].rejected, batch.spans[2 * index + 1].first,
                        [&](int row, int offset, double share) { visit(row, offset, -share); });
        };
        double margin = 0;
        for_both([&](int row, int offset, double share) {
          margin += share * dot(floats(), head.subspan(offset, width), states[row]);
        });
        loss += pair_loss(pairs[index].chance, margin);
        if (!learns) continue;
        const double slope = pair_gradient(pairs[index].chance, margin) / static_cast<double>(pairs.size());
        for_both([&](int row, int offset, double share) {
          add_times(floats(), slope * share, &head[offset], {gradient[row], width});
          add_times(floats(), slope * share, states[row], head_gradient.subspan(offset, width));
        });
      }
    };
    workspace_->run(batch, {.trainable = &lora, .learns = learns, .predicts = false, .judge = judge}, report);
    return loss;
  }

  ComputeContext compute_;
  LoraShape shape_;
  PairFeatures standard_;
  std::optional<Workspace> workspace_;
};

}  // namespace

std::unique_ptr<Task> reward_task(const std::shared_ptr<runtime::Engine>& engine,
                                  std::span<const Preference> preferences, const RewardOptions& options) {
  check_steps_and_rate(options.steps, options.learning_rate);
  require_within("the rank", options.rank, 0, graph::Adapter::kMaxRank);
  if (options.rank == 0) return std::make_unique<RewardHeadTask>(engine, preferences, options);
  return std::make_unique<RewardLoraTask>(engine, preferences, options);
}

}  // namespace kinglet::train
