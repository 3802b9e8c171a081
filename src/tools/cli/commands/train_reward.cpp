// `kinglet train reward`: trains a reward model on preference pairs, or distills it from a teacher's margins.
#include "base/error.h"
#include "runtime/access.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/data/margins.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/training_loop.h"
#include "train/training_run.h"

namespace kinglet::cli {

int run_train_reward(const Arguments& arguments) {
  check_outputs(arguments, {arguments.checkpoint_file, arguments.teacher_scores, arguments.scores_file,
                            arguments.output});
  if (arguments.scores_file && arguments.reward_training.rank > 0)
    fail(ErrorCode::kInvalidArgument,
         "--scores is only for head-only training: with --rank, pairs must be scored again");
  std::vector<Preference> preferences =
      read_training_files(arguments.data_files, RecordKind::kPreferences).preferences;
  const Model model = open_model(arguments.model);
  RewardOptions options = arguments.reward_training;
  options.steps = arguments.training.steps;
  options.learning_rate = arguments.training.learning_rate;
  options.seed = arguments.training.seed;
  if (const RewardRequest teacher = arguments.teacher_request(); teacher.is_given()) {
    unwrap(Trainer::for_reward(model, preferences,
                               options));  // a dry run, to fail before the slow teacher scoring
    const std::vector<double> margins = margins_of(open_reward(teacher, arguments.model, model).reward,
                                                   preferences, arguments.teacher_scores);
    for (std::size_t index = 0; index < margins.size(); ++index)
      preferences[index].margin = static_cast<float>(margins[index]);
  }
  Trainer trainer = unwrap(Trainer::for_reward(model, preferences, options));
  const TrainingOutcome outcome = train_and_write(trainer, arguments, 0);
  if (arguments.scores_file)
    save_margins(unwrap(RewardModel::open(model, outcome.path)), preferences,
                 runtime::Access::run(trainer).cached_margins(), *arguments.scores_file);
  return outcome.exit_status;
}

}  // namespace kinglet::cli
