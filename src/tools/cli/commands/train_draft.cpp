// `kinglet train draft`: generates replies with the model, then trains a draft head for speculative decoding
// on them. Both stages resume from a work folder.
#include <cmath>

#include "base/error.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "runtime/access.h"
#include "speculative/draft_file.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/models/cache_files.h"
#include "tools/cli/models/draft_source.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/cli/trained_output.h"
#include "train/task_checksum.h"
#include "train/tasks/draft/data_generator.h"
#include "train/tasks/draft/draft_trainer.h"

namespace kinglet::cli {
namespace {

constexpr int kDefaultTokens = 500'000;
constexpr double kSecondsBetweenCheckpoints = 60;
constexpr double kMinTokensForTiming = 2000;  // fewer give no reliable generation speed
constexpr double kRelativeTrainingCost =
    0.15;  // rough cost of training on a token, relative to generating it

// Generates the model's replies as training data, leaving enough of --minutes to train on them.
// `trained_tokens` counts the tokens that earlier runs trained on, over all epochs.
void generate_dataset(const Arguments& arguments, const Model& model, const train::PromptSource& prompts,
                      train::ReplyDataset& replies, std::uint64_t trained_tokens, const Stopwatch& elapsed) {
  double tokens = arguments.dataset_tokens;
  if (tokens == 0) tokens = arguments.minutes > 0 ? INFINITY : kDefaultTokens;
  const auto earlier_tokens = static_cast<double>(replies.tokens());
  if (earlier_tokens >= tokens) {
    if (!arguments.json)
      print_note(
          fmt::format("{} tokens are recorded already, so --data is not used. Raise --tokens to add more.",
                      with_commas(replies.tokens())));
    return;
  }
  train::DataGenerator generator(runtime::Access::engine(model), prompts, replies, arguments.training.seed);
  ProgressBar bar("Recording replies");
  for (double done = 0; done < 1 && !interrupted();) {
    generator.step();
    const auto recorded = static_cast<double>(generator.tokens());
    const double tokens_to_train =
        std::max(recorded * arguments.epochs - static_cast<double>(trained_tokens), 0.0);
    const double seconds_to_train =
        recorded - earlier_tokens < kMinTokensForTiming
            ? 0
            : tokens_to_train * kRelativeTrainingCost * elapsed.seconds() / (recorded - earlier_tokens);
    done = std::max(recorded / tokens, (elapsed.seconds() + seconds_to_train) / arguments.max_seconds());
    bar.show(done, with_commas(generator.tokens()) + " tokens");
  }
  generator.finish();
}

// Trains until the epochs are done, the time is up, or an interrupt comes. Returns tokens per second.
double train_draft_head(const Arguments& arguments, train::DraftTrainer& trainer,
                        const std::filesystem::path& checkpoint, const Stopwatch& elapsed) {
  const Stopwatch training_time;
  Stopwatch since_save;
  const std::uint64_t earlier_tokens = trainer.tokens();
  ProgressBar bar("Training");
  while (trainer.epochs() < arguments.epochs && !interrupted()) {
    const double epochs_before = trainer.epochs();
    trainer.step();
    bar.show(std::max(trainer.epochs() / arguments.epochs, elapsed.seconds() / arguments.max_seconds()),
             fmt::format("step {}", trainer.steps()));
    if (!arguments.json && std::floor(trainer.epochs()) > epochs_before) {
      const train::DraftMetrics metrics = trainer.evaluate();
      bar.erase();
      print_stderr(fmt::format("epoch {}: held-out loss {:.3f}, first draft token correct {:.1f}%\n",
                               std::floor(trainer.epochs()), metrics.loss(), 100 * metrics.first_accuracy()));
    }
    if (elapsed.seconds() >= arguments.max_seconds()) break;
    if (since_save.seconds() >= kSecondsBetweenCheckpoints) {
      trainer.save(checkpoint);
      since_save = {};
    }
  }
  if (trainer.tokens() > earlier_tokens) trainer.save(checkpoint);
  return static_cast<double>(trainer.tokens() - earlier_tokens) / training_time.seconds();
}

bool may_replace(const std::string& output, const format::Evaluation& result) {
  // More replies also enlarge the held-out set, so the earlier draft's loss is not comparable.
  const std::optional<format::Evaluation> existing = format::read_evaluation(output, speculative::kDraftFile);
  if (existing && result.continues(*existing) && result.loss_before != existing->loss_before &&
      result.improved())
    return true;
  return format::may_replace(output, speculative::kDraftFile, result, true);
}

}  // namespace

int run_train_draft(const Arguments& arguments) {
  if (!arguments.output.empty()) check_outputs(arguments, {arguments.output});
  TrainingData data = read_training_files(arguments.data_files, RecordKind::kRequests).data;
  const Model model = open_model(arguments.model);
  runtime::Engine& engine = *runtime::Access::engine(model);
  engine.require_full_logits("training a draft");
  const std::uint64_t task = train::task_checksum(engine, data);
  const train::PromptSource prompts(std::move(data), arguments.training.seed);
  std::string output = arguments.output;
  if (output.empty()) {
    output = default_draft_path(arguments.model, model).string();
    if (!is_file(arguments.model.name)) create_folders(std::filesystem::path(output).parent_path());
    check_outputs(arguments, {output});
  }
  const speculative::Shape shape = with_error_prefix(
      "--layers", [&] { return train::shape_for(engine.graph(), arguments.shared_layers); });
  const std::filesystem::path folder = arguments.checkpoint_file.value_or(output + ".work");
  create_folders(std::filesystem::absolute(folder / "").parent_path().parent_path());
  create_private_folder(folder);
  const FileLock lock(folder / "lock", "training in " + folder.string());
  train::ReplyDataset replies(engine, folder, train::depths_to_record(shape, engine.graph()));

  const CatchInterrupts interrupt_guard;
  const Stopwatch elapsed;
  const auto fail_interrupted = [&] {
    print_note(fmt::format("the same command resumes from {}", folder.string()));
    fail_if_interrupted();
  };
  const std::filesystem::path checkpoint = folder / fmt::format("progress-{}", shape.shared_layers);
  generate_dataset(arguments, model, prompts, replies,
                   is_file(checkpoint) ? train::DraftTrainer::saved_tokens(checkpoint) : 0, elapsed);
  if (interrupted()) fail_interrupted();

  train::DraftTrainer trainer(engine, shape, replies, arguments.training.seed);
  const train::DraftMetrics before = trainer.evaluate();
  if (is_file(checkpoint)) trainer.restore(checkpoint);
  const double speed = train_draft_head(arguments, trainer, checkpoint, elapsed);
  if (interrupted()) fail_interrupted();
  const train::DraftMetrics after = trainer.evaluate();
  if (!std::isfinite(after.loss()))
    fail(ErrorCode::kInvalidArgument, "training diverged. Delete {}, and try another --seed.",
         checkpoint.string());
  const format::Evaluation result = {
      task,
      train::checksum_of(
          fmt::format("{} {} {}", engine.info().bits, shape.shared_layers, arguments.training.seed)),
      trainer.tokens(), before.loss(), after.loss()};
  const std::string path = may_replace(output, result) ? output : fallback_path(output);
  trainer.write_draft(path, &result);
  Report()
      .add("path", path)
      .add("bytes", std::filesystem::file_size(path))
      .add("tokens", replies.tokens())
      .add("steps", trainer.steps())
      .add("passes", trainer.epochs())
      .add("tokens_per_s", speed)
      .add("held_out_before", before.loss())
      .add("held_out_after", after.loss())
      .add("first_guess_right", after.first_accuracy())
      .print(arguments.json);
  if (!arguments.json)
    print_note(fmt::format("{} keeps the replies for further training. Delete it to free the space.",
                           folder.string()));
  return training_exit_status(output, path, result.improved(), "Allow more --tokens or --minutes");
}

}  // namespace kinglet::cli
