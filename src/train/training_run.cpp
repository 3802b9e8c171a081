#include "train/training_run.h"

#include <cmath>

#include "base/progress.h"
#include "runtime/open_adapter.h"
#include "train/task_checksum.h"

namespace kinglet::train {
namespace {

// The held-out loss is evaluated once per epoch, within these bounds in steps: about 5% of the time.
constexpr std::size_t kMinCheckInterval = 4;
constexpr std::size_t kMaxCheckInterval = 100;
constexpr int kPatience = 2;  // early stopping: evaluations without a new best

}  // namespace

// Rejects reentrant calls from the app's progress callback, and defers a pause() until the call ends.
class TrainingRun::Busy {
 public:
  explicit Busy(TrainingRun& run) : run_(run) {
    if (std::exchange(run.busy_, true))
      fail(ErrorCode::kInvalidArgument,
           "a trainer's progress callback may call only its status, pause and save");
  }
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy() {
    run_.busy_ = false;
    const bool must_share = run_.engine_->pool().limit() != kNoLimit && !run_.keeps_working_memory_;
    if (std::exchange(run_.wants_pause_, false) || must_share) run_.working_.reset();
  }

 private:
  TrainingRun& run_;
};

TrainingRun::Working::Working(const TrainingRun& run)
    : reservation(run.engine_, run.working_bytes(), "training"),
      subject(*run.subject_),
      spare(run.outline_.origin.weights) {}

TrainingRun::TrainingRun(std::shared_ptr<runtime::Engine> engine, std::unique_ptr<Task> subject,
                         std::uint64_t task)
    : engine_(std::move(engine)),
      subject_(std::move(subject)),
      task_(task),
      outline_(subject_->outline()),
      check_interval_(
          static_cast<int>(std::clamp(outline_.batches_in_pass, kMinCheckInterval, kMaxCheckInterval))),
      reservation_(reserve()),
      state_{Optimizer(subject_->start())} {
  state_.best_weights = state_.optimizer.weights;
  outline_.origin.settings["weights' precision"] = engine_->info().bits;
}

std::uint64_t TrainingRun::lasting_bytes() const {
  return 5 * outline_.origin.weights * sizeof(float) + outline_.lasting_bytes;
}

// The constant covers the held-out batches, which are small.
std::uint64_t TrainingRun::working_bytes() const {
  return outline_.working_bytes + outline_.origin.weights * sizeof(float) + 250'000;
}

// Tries the peak total first, so that an out-of-budget error names a budget that also fits the steps.
runtime::Reservation TrainingRun::reserve() const {
  {
    const runtime::Reservation whole(engine_, lasting_bytes() + working_bytes() + outline_.own_bytes,
                                     "training");
  }
  return {engine_, lasting_bytes(), "training"};
}

TrainingRun::Working& TrainingRun::working() {
  if (!working_) working_ = std::make_unique<Working>(*this);
  return *working_;
}

void TrainingRun::pause() {
  wants_pause_ = busy_;
  if (!busy_) working_.reset();
}

void TrainingRun::save(const std::filesystem::path& path) const {
  write_checkpoint(path, outline_.origin, state_,
                   [&](format::ContainerWriter& file) { subject_->save(file); });
}

void TrainingRun::restore(const std::filesystem::path& path) {
  const Busy busy(*this);
  read_checkpoint(path, outline_.origin, state_,
                  [&](const format::Container& file) { subject_->restore(file); });
}

bool TrainingRun::is_finished() const {
  if (outline_.steps > 0) return steps() >= outline_.steps;
  return state_.best_step > 0 && state_.checked_step - state_.best_step >= kPatience * check_interval_;
}

TrainingStatus TrainingRun::status() const {
  const double share =
      static_cast<double>(state_.cursor.next) / static_cast<double>(outline_.origin.sequences);
  return {steps(),          state_.tokens, state_.cursor.pass + share, state_.loss, state_.loss_before,
          state_.best_loss, is_finished()};
}

double TrainingRun::held_out_loss(std::span<const float> weights, Report report) {
  const double loss = subject_->held_out_loss(weights, working().spare, report);
  return std::isnan(loss) ? INFINITY : loss;  // which any later loss beats
}

bool TrainingRun::is_new_best(double loss) const {
  return state_.best_step == 0 || loss < state_.best_loss || !outline_.can_overfit;
}

void TrainingRun::check(Report report) {
  const double loss = held_out_loss(steps() == 0 ? std::span<float>() : state_.optimizer.average, report);
  if (steps() == 0) {
    state_.loss_before = loss;
  } else if (is_new_best(loss)) {
    std::ranges::copy(state_.optimizer.average, state_.best_weights.begin());
    state_.best_loss = loss;
    state_.best_step = steps();
  }
  state_.checked_step = steps();
}

// A due evaluation runs first, so that canceling during it cannot leave a step half done.
void TrainingRun::step(const Progress& progress) {
  const Busy busy(*this);
  if (is_finished()) return;
  double checking = 0;  // of this call's progress
  if (steps() % check_interval_ == 0 && state_.checked_step != steps()) {
    checking = 0.5;
    check([&](double done) { report(progress, done * checking, "training"); });
    if (is_finished()) return;
  }
  Working& work = working();
  Cursor cursor = state_.cursor;
  std::ranges::fill(work.spare, 0.0F);
  const StepLoss step = subject_->learn(cursor, state_.optimizer.weights, work.spare, [&](double done) {
    report(progress, checking + done * (1 - checking), "training");
  });
  has_diverged_ = true;  // unless update() accepts the gradient
  state_.optimizer.update(work.spare, outline_.learning_rate);
  has_diverged_ = false;
  state_.cursor = cursor;
  state_.tokens += step.tokens;
  state_.loss = step.loss;
}

TrainingRun::Best TrainingRun::best(const Progress& progress) {
  if (steps() == 0) fail(ErrorCode::kInvalidArgument, "there is no result before the first step");
  if (state_.checked_step != steps()) {
    const double latest =
        held_out_loss(state_.optimizer.average, [&](double done) { report(progress, done, "training"); });
    if (is_new_best(latest)) return {state_.optimizer.average, latest};
  }
  return {state_.best_weights, state_.best_loss};
}

TrainedAdapter TrainingRun::result(const Progress& progress) {
  const Busy busy(*this);
  const LoraShape* const shape = subject_->adapter_shape();
  if (shape == nullptr)
    fail(ErrorCode::kInvalidArgument, "this trainer makes no adapter. Have it write its file.");
  const auto [weights, loss] = best(progress);
  working_.reset();  // the adapter then fits any budget that training did
  return {runtime::make_adapter(engine_, shape->tensors(weights)), state_.loss_before, loss,
          loss < state_.loss_before};
}

format::Evaluation TrainingRun::evaluation_of(double loss) const {
  std::string settings = fmt::format("{}", outline_.learning_rate);
  for (const auto& [name, value] : outline_.origin.settings) settings += ' ' + value;
  return {task_, checksum_of(settings), static_cast<std::uint64_t>(steps()), state_.loss_before, loss};
}

TrainingRun::Written TrainingRun::write(const std::filesystem::path& path, const std::filesystem::path& spare,
                                        bool was_interrupted, const Progress& progress) {
  const Busy busy(*this);
  const auto [weights, loss] = best(progress);
  const format::Evaluation result = evaluation_of(loss);
  std::filesystem::path target = path;
  if (!format::may_replace(path, subject_->file_kind(), result, !was_interrupted && !has_diverged_)) {
    const std::optional<format::Evaluation> existing = format::read_evaluation(path, subject_->file_kind());
    const bool is_own = existing && result.continues(*existing);
    // This run wrote the file between two evaluations, at a step that beat all later ones. For a task that
    // cannot overfit, that is noise, and the later weights replace it.
    if (is_own && outline_.can_overfit) {
      working_.reset();
      return {{existing->before, existing->after, existing->improved()}, path};
    }
    if (!is_own) target = spare;
    if (target.empty()) {
      fail(ErrorCode::kInvalidArgument,
           "{} was not replaced, since {}. Write to another path, or delete it first.", path.string(),
           !result.improved() ? "the held-out loss did not improve"
                              : (has_diverged_ ? "training diverged" : "it did better on the same data"));
    }
  }
  working();
  subject_->write(target, weights, result, [&](double /*done*/) { report(progress, 1, "training"); });
  working_.reset();
  return {{result.before, result.after, result.improved()}, target};
}

std::map<std::size_t, double> TrainingRun::known_margins() {
  if (outline_.can_overfit) return {};
  return subject_->known_margins(state_.optimizer.average);
}

}  // namespace kinglet::train
