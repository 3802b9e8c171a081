#include "train/training_run.h"

#include <cmath>

#include "base/progress.h"
#include "runtime/open_adapter.h"
#include "train/task_checksum.h"

namespace kinglet::train {
namespace {

// The held-out loss is evaluated once per epoch, within these bounds in steps: about 5% of the time.
constexpr std::size_t kMinEvalInterval = 4;
constexpr std::size_t kMaxEvalInterval = 100;
constexpr int kPatience = 2;  // early stopping: evaluations without a new best

}  // namespace

// Rejects reentrant calls from the app's progress callback, and defers a pause() until the call ends.
class TrainingRun::BusyGuard {
 public:
  explicit BusyGuard(TrainingRun& run) : run_(run) {
    if (std::exchange(run.busy_, true))
      fail(ErrorCode::kInvalidArgument,
           "a trainer's progress callback may call only its status, pause and save");
  }
  BusyGuard(const BusyGuard&) = delete;
  BusyGuard& operator=(const BusyGuard&) = delete;
  ~BusyGuard() {
    run_.busy_ = false;
    const bool must_release = run_.engine_->pool().limit() != kNoLimit && !run_.keeps_working_memory_;
    if (std::exchange(run_.wants_pause_, false) || must_release) run_.working_memory_.reset();
  }

 private:
  TrainingRun& run_;
};

TrainingRun::WorkingMemory::WorkingMemory(const TrainingRun& run)
    : reservation(run.engine_, run.working_bytes(), "training"),
      task(*run.task_),
      scratch(run.spec_.key.weights) {}

TrainingRun::TrainingRun(std::shared_ptr<runtime::Engine> engine, std::unique_ptr<Task> task,
                         std::uint64_t task_id)
    : engine_(std::move(engine)),
      task_(std::move(task)),
      task_id_(task_id),
      spec_(task_->spec()),
      eval_interval_(
          static_cast<int>(std::clamp(spec_.batches_per_epoch, kMinEvalInterval, kMaxEvalInterval))),
      reservation_(reserve()),
      state_{Adam(task_->initial_weights())} {
  state_.best_weights = state_.optimizer.weights;
  spec_.key.settings["weights' precision"] = engine_->info().bits;
}

std::uint64_t TrainingRun::persistent_bytes() const {
  return 5 * spec_.key.weights * sizeof(float) + spec_.persistent_bytes;
}

// The constant covers the held-out batches, which are small.
std::uint64_t TrainingRun::working_bytes() const {
  return spec_.working_bytes + spec_.key.weights * sizeof(float) + 250'000;
}

// Tries the peak total first, so that an out-of-budget error names a budget that also fits the steps.
runtime::Reservation TrainingRun::reserve() const {
  {
    const runtime::Reservation peak(engine_, persistent_bytes() + working_bytes() + spec_.self_reserved_bytes,
                                    "training");
  }
  return {engine_, persistent_bytes(), "training"};
}

TrainingRun::WorkingMemory& TrainingRun::working_memory() {
  if (!working_memory_) working_memory_ = std::make_unique<WorkingMemory>(*this);
  return *working_memory_;
}

void TrainingRun::pause() {
  wants_pause_ = busy_;
  if (!busy_) working_memory_.reset();
}

void TrainingRun::save(const std::filesystem::path& path) const {
  write_checkpoint(path, spec_.key, state_, [&](format::ContainerWriter& file) { task_->save(file); });
}

void TrainingRun::restore(const std::filesystem::path& path) {
  const BusyGuard busy(*this);
  read_checkpoint(path, spec_.key, state_, [&](const format::Container& file) { task_->restore(file); });
}

bool TrainingRun::is_finished() const {
  if (spec_.steps > 0) return steps() >= spec_.steps;
  return state_.best_step > 0 && state_.last_eval_step - state_.best_step >= kPatience * eval_interval_;
}

TrainingStatus TrainingRun::status() const {
  const double epoch_fraction =
      static_cast<double>(state_.cursor.next) / static_cast<double>(spec_.key.sequences);
  return {steps(),      state_.tokens,      state_.cursor.epoch + epoch_fraction,
          state_.loss,  state_.loss_before, state_.best_loss,
          is_finished()};
}

double TrainingRun::held_out_loss(std::span<const float> weights, Report report) {
  const double loss = task_->held_out_loss(weights, working_memory().scratch, report);
  return std::isnan(loss) ? INFINITY : loss;  // which any later loss beats
}

bool TrainingRun::is_new_best(double loss) const {
  return state_.best_step == 0 || loss < state_.best_loss || !spec_.can_overfit;
}

void TrainingRun::evaluate(Report report) {
  const double loss = held_out_loss(steps() == 0 ? std::span<float>() : state_.optimizer.average, report);
  if (steps() == 0) {
    state_.loss_before = loss;
  } else if (is_new_best(loss)) {
    std::ranges::copy(state_.optimizer.average, state_.best_weights.begin());
    state_.best_loss = loss;
    state_.best_step = steps();
  }
  state_.last_eval_step = steps();
}

// A due evaluation runs first, so that canceling during it cannot leave a step half done.
void TrainingRun::step(const Progress& progress) {
  const BusyGuard busy(*this);
  if (is_finished()) return;
  double eval_share = 0;  // of this call's progress
  if (steps() % eval_interval_ == 0 && state_.last_eval_step != steps()) {
    eval_share = 0.5;
    evaluate([&](double done) { report_progress(progress, done * eval_share, "training"); });
    if (is_finished()) return;
  }
  WorkingMemory& memory = working_memory();
  Cursor cursor = state_.cursor;
  std::ranges::fill(memory.scratch, 0.0F);
  const StepLoss step = task_->compute_gradient(
      cursor, state_.optimizer.weights, memory.scratch,
      [&](double done) { report_progress(progress, eval_share + done * (1 - eval_share), "training"); });
  has_diverged_ = true;  // unless update() accepts the gradient
  state_.optimizer.update(memory.scratch, spec_.learning_rate);
  has_diverged_ = false;
  state_.cursor = cursor;
  state_.tokens += step.tokens;
  state_.loss = step.loss;
}

TrainingRun::Best TrainingRun::best(const Progress& progress) {
  if (steps() == 0) fail(ErrorCode::kInvalidArgument, "there is no result before the first step");
  if (state_.last_eval_step != steps()) {
    const double latest = held_out_loss(state_.optimizer.average,
                                        [&](double done) { report_progress(progress, done, "training"); });
    if (is_new_best(latest)) return {state_.optimizer.average, latest};
  }
  return {state_.best_weights, state_.best_loss};
}

TrainedAdapter TrainingRun::result(const Progress& progress) {
  const BusyGuard busy(*this);
  const LoraShape* const shape = task_->adapter_shape();
  if (shape == nullptr)
    fail(ErrorCode::kInvalidArgument, "this trainer makes no adapter. Have it write its file.");
  const auto [weights, loss] = best(progress);
  working_memory_.reset();  // the adapter then fits any budget that training did
  return {runtime::make_adapter(engine_, shape->tensors(weights)), state_.loss_before, loss,
          loss < state_.loss_before};
}

format::Evaluation TrainingRun::evaluation_of(double loss) const {
  std::string settings = fmt::format("{}", spec_.learning_rate);
  for (const auto& [name, value] : spec_.key.settings) settings += ' ' + value;
  return {task_id_, checksum_of(settings), static_cast<std::uint64_t>(steps()), state_.loss_before, loss};
}

TrainingRun::WriteResult TrainingRun::write(const std::filesystem::path& path,
                                            const std::filesystem::path& fallback, bool was_interrupted,
                                            const Progress& progress) {
  const BusyGuard busy(*this);
  const auto [weights, loss] = best(progress);
  const format::Evaluation result = evaluation_of(loss);
  std::filesystem::path target = path;
  if (!format::may_replace(path, task_->file_kind(), result, !was_interrupted && !has_diverged_)) {
    const std::optional<format::Evaluation> existing = format::read_evaluation(path, task_->file_kind());
    const bool is_own = existing && result.continues(*existing);
    // This run wrote the file between two evaluations, at a step that beat all later ones. For a task that
    // cannot overfit, that is noise, and the later weights replace it.
    if (is_own && spec_.can_overfit) {
      working_memory_.reset();
      return {{existing->loss_before, existing->loss_after, existing->improved()}, path};
    }
    if (!is_own) target = fallback;
    if (target.empty()) {
      fail(ErrorCode::kInvalidArgument,
           "{} was not replaced, since {}. Write to another path, or delete it first.", path.string(),
           !result.improved() ? "the held-out loss did not improve"
                              : (has_diverged_ ? "training diverged" : "it did better on the same data"));
    }
  }
  working_memory();
  task_->write(target, weights, result, [&](double /*done*/) { report_progress(progress, 1, "training"); });
  working_memory_.reset();
  return {{result.loss_before, result.loss_after, result.improved()}, target};
}

std::map<std::size_t, double> TrainingRun::cached_margins() {
  if (spec_.can_overfit) return {};
  return task_->cached_margins(state_.optimizer.average);
}

}  // namespace kinglet::train
