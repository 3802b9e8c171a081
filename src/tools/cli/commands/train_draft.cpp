// `kinglet train draft`: generates replies with the model, then trains a draft head for speculative decoding
// on them. Both stages resume from a work folder.
#include <cmath>

#include "base/stopwatch.h"
#include "runtime/access.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/models/cache_files.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/cli/training_loop.h"
#include "train/task_checksum.h"
#include "train/tasks/draft/checkpoint_migration.h"
#include "train/tasks/draft/draft_task.h"

namespace kinglet::cli {
namespace {

constexpr double kMinTokensForTiming = 2000;  // fewer give no reliable generation speed
// The rough cost of training on a token, relative to generating it.
constexpr double kRelativeTrainingCost = 0.15;

// Decides how long to record replies, leaving enough of --minutes to train on them.
class RecordingPlan {
 public:
  // `trained_tokens` counts the tokens that earlier runs trained on, over all epochs.
  RecordingPlan(const Arguments& arguments, std::uint64_t trained_tokens)
      : arguments_(arguments),
        trained_tokens_(static_cast<double>(trained_tokens)),
        target_(arguments.dataset_tokens) {
    if (target_ == 0)
      target_ = arguments.minutes > 0 ? INFINITY : static_cast<double>(DraftTrainingOptions().tokens);
  }

  bool wants_more(std::uint64_t tokens) {
    tokens_ = tokens;
    const auto recorded = static_cast<double>(tokens);
    if (!earlier_tokens_ && recorded >= target_ && !arguments_.json)
      print_note(
          fmt::format("{} tokens are recorded already, so --data is not used. Raise --tokens to add more.",
                      with_commas(tokens)));
    if (!earlier_tokens_) earlier_tokens_ = recorded;
    const double added = recorded - *earlier_tokens_;
    const double tokens_to_train = std::max(recorded * arguments_.epochs - trained_tokens_, 0.0);
    const double seconds_to_train =
        added < kMinTokensForTiming ? 0
                                    : tokens_to_train * kRelativeTrainingCost * elapsed_.seconds() / added;
    const double done =
        std::max(recorded / target_, (elapsed_.seconds() + seconds_to_train) / arguments_.max_seconds());
    bar_.show(done, with_commas(tokens) + " tokens");
    if (done >= 1) bar_.erase();
    return done < 1;
  }

  std::uint64_t tokens() const { return tokens_; }
  double seconds_left() const { return std::max(arguments_.max_seconds() - elapsed_.seconds(), 1e-9); }

 private:
  const Arguments& arguments_;
  double trained_tokens_;
  double target_;
  std::optional<double> earlier_tokens_;
  std::uint64_t tokens_ = 0;
  Stopwatch elapsed_;
  ProgressBar bar_{"Recording replies"};
};

}  // namespace

int run_train_draft(const Arguments& arguments) {
  if (!arguments.output.empty()) check_outputs(arguments, {arguments.output});
  TrainingData data = read_training_files(arguments.data_files, RecordKind::kRequests).data;
  const Model model = open_model(arguments.model);
  const std::shared_ptr<runtime::Engine>& engine = runtime::Access::engine(model);
  const std::string output = draft_output(arguments, model);
  const speculative::Shape shape = with_error_prefix(
      "--layers", [&] { return train::shape_for(engine->graph(), arguments.shared_layers); });
  const std::filesystem::path folder = arguments.checkpoint_file.value_or(output + ".work");
  create_folders(std::filesystem::absolute(folder / "").parent_path().parent_path());
  create_private_folder(folder);
  const FileLock lock(folder / "lock", "training in " + folder.string());
  const std::filesystem::path checkpoint = folder / fmt::format("progress-{}", shape.shared_layers);
  if (is_file(checkpoint)) train::migrate_draft_checkpoint(checkpoint, train::draft_key(*engine, shape));

  const CatchInterrupts interrupt_guard;
  const std::uint64_t task_id = train::task_checksum(*engine, data);
  RecordingPlan plan(arguments, is_file(checkpoint) ? train::tokens_in_checkpoint(checkpoint) : 0);
  const auto wants_more = [&](std::uint64_t tokens) {
    if (interrupted()) print_note(fmt::format("the same command resumes from {}", folder.string()));
    fail_if_interrupted();
    return plan.wants_more(tokens);
  };
  const DraftTrainingOptions options = {
      .epochs = arguments.epochs, .shared_layers = arguments.shared_layers, .seed = arguments.training.seed};
  train::TrainingRun run(engine, train::draft_task(engine, std::move(data), folder, options, wants_more),
                         task_id);
  const auto add_fields = [&](Report& report, const train::TrainingRun::Best& best) {
    report.add("tokens", plan.tokens()).add("first_guess_right", best.held_out.accuracy);
  };
  const TrainingOutcome outcome =
      train_and_write(run, {output, checkpoint, plan.seconds_left(), arguments.json, true,
                            "Allow more --tokens or --minutes", add_fields});
  if (!arguments.json)
    print_note(fmt::format("{} keeps the replies for further training. Delete it to free the space.",
                           folder.string()));
  return outcome.exit_status;
}

}  // namespace kinglet::cli
