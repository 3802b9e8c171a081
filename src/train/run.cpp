#include "train/run.h"

#include <fmt/format.h>

#include <cmath>

#include "base/progress.h"
#include "runtime/open_adapter.h"
#include "train/placement.h"

namespace kinglet::train {
namespace {

constexpr int kLeastBatchTokens = 8;
constexpr int kMostBatchTokens = 8192;
constexpr float kLoraRate = 2e-3F;
constexpr float kPromptRate = 3e-2F;

// The held-out loss is measured once in a pass, within these bounds, so it takes about 5% of the time.
constexpr std::size_t kLeastCheckInterval = 4;
constexpr std::size_t kMostCheckInterval = 100;
constexpr int kPatience = 2;  // checks without a new best

TrainerOptions settle(TrainerOptions options, const graph::Graph& graph) {
  const auto require = [](const char* name, auto value, auto least, auto most) {
    if (!(value >= least && value <= most))  // NOLINT(readability-simplify-boolean-expr): NaN must fail
      fail(ErrorCode::kInvalidArgument, "{} must be from {} to {}, not {}", name, least, most, value);
  };
  require("the tokens in a batch", options.batch_tokens, kLeastBatchTokens, kMostBatchTokens);
  options.batch_tokens = std::min(options.batch_tokens, std::max(graph.trained_context, kLeastBatchTokens));
  require("the virtual tokens", options.virtual_tokens, 0, options.batch_tokens / 2);
  require("the steps", options.steps, 0, 1'000'000'000);
  require("the learning rate", options.learning_rate, 0.0F, 1.0F);
  if (options.learning_rate == 0)
    options.learning_rate = options.virtual_tokens > 0 ? kPromptRate : kLoraRate;
  return options;
}

}  // namespace

// While it lives, the app's progress callback may run, and call the trainer again.
class Run::Busy {
 public:
  explicit Busy(Run& run) : run_(run) {
    if (std::exchange(run.busy_, true))
      fail(ErrorCode::kInvalidArgument,
           "a trainer's progress callback may call only its status, pause and save");
  }
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy() {
    run_.busy_ = false;
    if (std::exchange(run_.wants_pause_, false)) run_.working_.reset();
  }

 private:
  Run& run_;
};

Run::Working::Working(const Run& run)
    : reservation(run.engine_, run.working_bytes(), "training"),
      workspace(*run.engine_, run.machine_.capacity),
      spare(run.shape_.size()) {}

Run::Run(const std::shared_ptr<runtime::Engine>& engine, const TrainingData& data,
         const TrainerOptions& options)
    : options_(settle(options, engine->graph())),
      engine_(engine),
      machine_(machine_of(*engine, options_.batch_tokens)),
      shape_(engine->graph(), options_),
      schedule_(read_corpus(*engine, data, options_.batch_tokens - options_.virtual_tokens),
                options_.batch_tokens, options_.virtual_tokens, options_.seed),
      check_interval_(
          static_cast<int>(std::clamp(schedule_.batches_in_pass(), kLeastCheckInterval, kMostCheckInterval))),
      reservation_(reserve()),
      state_{Optimiser(shape_.start(machine_, schedule_.tokens(), options_.seed))} {
  state_.best_weights = state_.optimiser.weights;
}

std::uint64_t Run::lasting_bytes() const { return 5 * shape_.size() * sizeof(float) + schedule_.bytes(); }

// Besides the spare list, rounding makes one of floats and one of bytes. The held-out batches are small.
std::uint64_t Run::working_bytes() const {
  return Workspace::bytes(machine_) + Lora::bytes(machine_, shape_) +
         shape_.size() * (2 * sizeof(float) + 1) + 250'000;
}

// The whole is asked for first, so that a refusal names a budget with which steps can run too.
runtime::Reservation Run::reserve() const {
  {
    const runtime::Reservation whole(engine_, lasting_bytes() + working_bytes(), "training");
  }
  return {engine_, lasting_bytes(), "training"};
}

Run::Working& Run::working() {
  if (!working_) working_ = std::make_unique<Working>(*this);
  return *working_;
}

void Run::pause() {
  wants_pause_ = busy_;
  if (!busy_) working_.reset();
}

void Run::restore(const std::filesystem::path& path) {
  const Busy busy(*this);
  read_checkpoint(path, origin(), state_);
}

Origin Run::origin() const {
  Origin origin = {engine_->info().checkpoint, {}, shape_.size(), schedule_.sequences()};
  origin.settings = {{"batch size", fmt::to_string(options_.batch_tokens)},
                     {"count of virtual tokens", fmt::to_string(options_.virtual_tokens)},
                     {"data checksum", fmt::format("{:016x}", schedule_.checksum())},
                     {"weights' precision", engine_->info().bits},
                     {"seed", fmt::to_string(options_.seed)}};
  if (options_.virtual_tokens == 0)
    origin.settings.insert({{"placement", placed_names(machine_.graph, options_.placement)},
                            {"rank", fmt::to_string(shape_.rank())}});
  return origin;
}

bool Run::is_finished() const {
  if (options_.steps > 0) return steps() >= options_.steps;
  return state_.best_step > 0 && state_.checked_step - state_.best_step >= kPatience * check_interval_;
}

TrainingStatus Run::status() const {
  const double share = static_cast<double>(state_.cursor.next) / static_cast<double>(schedule_.sequences());
  return {steps(),          state_.tokens, state_.cursor.pass + share, state_.loss, state_.loss_before,
          state_.best_loss, is_finished()};
}

// Null weights mean the model alone. Others are rounded first, so that the figure holds for the file.
double Run::held_out_loss(const std::vector<float>* weights, Workspace::Report report) {
  Working& work = working();
  if (weights != nullptr) shape_.round(*weights, work.spare);
  Lora lora(machine_, shape_, work.spare, {});
  const std::vector<Batch> batches = schedule_.held_out(weights != nullptr ? shape_.virtual_tokens() : 0);
  Loss total;
  for (std::size_t index = 0; index < batches.size(); ++index) {
    const Loss loss =
        work.workspace.measure(batches[index], weights != nullptr ? &lora : nullptr, [&](double done) {
          report((static_cast<double>(index) + done) / static_cast<double>(batches.size()));
        });
    total = {total.nats + loss.nats, total.tokens + loss.tokens};
  }
  return std::isnan(total.nats) ? INFINITY : total.mean();  // which any later loss beats
}

void Run::check(Workspace::Report report) {
  const double loss = held_out_loss(steps() == 0 ? nullptr : &state_.optimiser.average, report);
  if (steps() == 0) {
    state_.loss_before = loss;
  } else if (state_.best_step == 0 || loss < state_.best_loss) {
    std::ranges::copy(state_.optimiser.average, state_.best_weights.begin());
    state_.best_loss = loss;
    state_.best_step = steps();
  }
  state_.checked_step = steps();
}

// A check that is due comes first, so that a cancel during it cannot split a step.
void Run::step(const Progress& progress) {
  const Busy busy(*this);
  if (is_finished()) return;
  double checking = 0;  // its share of the progress
  if (steps() % check_interval_ == 0 && state_.checked_step != steps()) {
    checking = 0.5;
    check([&](double done) { report(progress, done * checking, "training"); });
    if (is_finished()) return;
  }
  Working& work = working();
  Cursor cursor = state_.cursor;
  const Batch batch = schedule_.next(cursor);
  std::ranges::fill(work.spare, 0.0F);
  Lora lora(machine_, shape_, state_.optimiser.weights, work.spare);
  const Loss loss = work.workspace.learn(
      batch, lora, [&](double done) { report(progress, checking + done * (1 - checking), "training"); });
  state_.optimiser.update(work.spare, options_.learning_rate);
  state_.cursor = cursor;
  state_.tokens += batch.rows() - batch.spans.size() * shape_.virtual_tokens();
  state_.loss = loss.mean();
}

TrainedAdapter Run::result(const Progress& progress) {
  const Busy busy(*this);
  if (steps() == 0) fail(ErrorCode::kInvalidArgument, "there is no adapter before the first step");
  const std::vector<float>* weights = &state_.best_weights;
  double loss = state_.best_loss;
  if (state_.checked_step != steps()) {
    const double latest =
        held_out_loss(&state_.optimiser.average, [&](double done) { report(progress, done, "training"); });
    if (state_.best_step == 0 || latest < loss) {
      weights = &state_.optimiser.average;
      loss = latest;
    }
  }
  working_.reset();  // the adapter then fits any budget that training did
  return {runtime::make_adapter(engine_, shape_.tensors(*weights)), state_.loss_before, loss,
          loss < state_.loss_before};
}

}  // namespace kinglet::train
