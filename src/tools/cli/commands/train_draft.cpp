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
constexpr double kTokensToTime = 2000;  // fewer give no reliable generation speed
constexpr double kPassCost = 0.15;      // rough cost of training on a token, relative to generating it

// Generates the model's replies as training data, leaving enough of --minutes to train on them.
// `trained_tokens` counts the tokens that earlier runs trained on, over all epochs.
void record(const Arguments& arguments, const Model& model, const train::PromptSource& requests,
            train::ReplyDataset& replies, std::uint64_t trained, const Stopwatch& began) {
  double tokens = arguments.reply_tokens;
  if (tokens == 0) tokens = arguments.minutes > 0 ? INFINITY : kDefaultTokens;
  const auto earlier = static_cast<double>(replies.tokens());
  if (earlier >= tokens) {
    if (!arguments.json)
      print_note(
          fmt::format("{} tokens are recorded already, so --data is not used. Raise --tokens to add more.",
                      with_commas(replies.tokens())));
    return;
  }
  train::DataGenerator interview(runtime::Access::engine(model), requests, replies, arguments.training.seed);
  ProgressBar bar("Recording replies");
  for (double done = 0; done < 1 && !interrupted();) {
    interview.step();
    const auto recorded = static_cast<double>(interview.tokens());
    const double to_learn = std::max(recorded * arguments.passes - static_cast<double>(trained), 0.0);
    const double seconds_to_learn = recorded - earlier < kTokensToTime
                                        ? 0
                                        : to_learn * kPassCost * began.seconds() / (recorded - earlier);
    done = std::max(recorded / tokens, (began.seconds() + seconds_to_learn) / arguments.seconds_allowed());
    bar.show(done, with_commas(interview.tokens()) + " tokens");
  }
  interview.finish();
}

// Trains until the epochs are done, the time is up, or an interrupt comes. Returns tokens per second.
double teach(const Arguments& arguments, train::DraftTrainer& course, const std::filesystem::path& checkpoint,
             const Stopwatch& began) {
  const Stopwatch own;
  Stopwatch saved;
  const std::uint64_t earlier = course.tokens();
  ProgressBar bar("Training");
  while (course.passes() < arguments.passes && !interrupted()) {
    const double before = course.passes();
    course.step();
    bar.show(std::max(course.passes() / arguments.passes, began.seconds() / arguments.seconds_allowed()),
             fmt::format("step {}", course.steps()));
    if (!arguments.json && std::floor(course.passes()) > before) {
      const train::DraftMetrics marks = course.measure();
      bar.erase();
      print_aside(fmt::format("pass {}: held-out loss {:.3f}, first guess right {:.1f}%\n",
                              std::floor(course.passes()), marks.loss(), 100 * marks.first_right()));
    }
    if (began.seconds() >= arguments.seconds_allowed()) break;
    if (saved.seconds() >= kSecondsBetweenCheckpoints) {
      course.save(checkpoint);
      saved = {};
    }
  }
  if (course.tokens() > earlier) course.save(checkpoint);
  return static_cast<double>(course.tokens() - earlier) / own.seconds();
}

bool may_replace(const std::string& output, const format::Evaluation& result) {
  // More replies also enlarge the held-out set, so the earlier draft's loss is not comparable.
  const std::optional<format::Evaluation> existing = format::read_evaluation(output, speculative::kDraftFile);
  if (existing && result.continues(*existing) && result.before != existing->before && result.improved())
    return true;
  return format::may_replace(output, speculative::kDraftFile, result, true);
}

}  // namespace

int run_train_draft(const Arguments& arguments) {
  if (!arguments.output.empty()) check_outputs(arguments, {arguments.output});
  TrainingData data = read_training_files(arguments.data_files, Wanted::kRequests).data;
  const Model model = open_model(arguments.model);
  runtime::Engine& engine = *runtime::Access::engine(model);
  engine.require_all_outputs("training a draft");
  const std::uint64_t task = train::task_checksum(engine, data);
  const train::PromptSource requests(std::move(data), arguments.training.seed);
  std::string output = arguments.output;
  if (output.empty()) {
    output = default_draft_path(arguments.model, model).string();
    if (!is_file(arguments.model.name)) create_folders(std::filesystem::path(output).parent_path());
    check_outputs(arguments, {output});
  }
  const speculative::Shape shape =
      about("--layers", [&] { return train::shape_for(engine.graph(), arguments.shared_layers); });
  const std::filesystem::path folder = arguments.checkpoint_file.value_or(output + ".work");
  create_folders(std::filesystem::absolute(folder / "").parent_path().parent_path());
  create_private_folder(folder);
  const FileLock lock(folder / "lock", "training in " + folder.string());
  train::ReplyDataset replies(engine, folder, train::depths_to_record(shape, engine.graph()));

  const CatchInterrupts catching;
  const Stopwatch began;
  const auto fail_interrupted = [&] {
    print_note(fmt::format("the same command goes on from {}", folder.string()));
    fail_if_interrupted();
  };
  const std::filesystem::path checkpoint = folder / fmt::format("progress-{}", shape.shared_layers);
  record(arguments, model, requests, replies,
         is_file(checkpoint) ? train::DraftTrainer::tokens_in(checkpoint) : 0, began);
  if (interrupted()) fail_interrupted();

  train::DraftTrainer course(engine, shape, replies, arguments.training.seed);
  const train::DraftMetrics before = course.measure();
  if (is_file(checkpoint)) course.restore(checkpoint);
  const double speed = teach(arguments, course, checkpoint, began);
  if (interrupted()) fail_interrupted();
  const train::DraftMetrics after = course.measure();
  if (!std::isfinite(after.loss()))
    fail(ErrorCode::kInvalidArgument, "training diverged. Delete {}, and try another --seed.",
         checkpoint.string());
  const format::Evaluation result = {
      task,
      train::checksum_of(
          fmt::format("{} {} {}", engine.info().bits, shape.shared_layers, arguments.training.seed)),
      course.tokens(), before.loss(), after.loss()};
  const std::string path = may_replace(output, result) ? output : spare_path(output);
  course.write_draft(path, &result);
  Report()
      .add("path", path)
      .add("bytes", std::filesystem::file_size(path))
      .add("tokens", replies.tokens())
      .add("steps", course.steps())
      .add("passes", course.passes())
      .add("tokens_per_s", speed)
      .add("held_out_before", before.loss())
      .add("held_out_after", after.loss())
      .add("first_guess_right", after.first_right())
      .print(arguments.json);
  if (!arguments.json)
    print_note(
        fmt::format("{} keeps the replies, for training on. Delete it to free the space.", folder.string()));
  return conclude_training(output, path, result.improved(), "Allow more --tokens or --minutes");
}

}  // namespace kinglet::cli
