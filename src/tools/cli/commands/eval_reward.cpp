// `kinglet eval reward`: a reward model's accuracy on preference pairs, compared with a longer-reply-wins
// baseline and an optional teacher.
#include "base/error.h"
#include "base/sample_evenly.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/data/margins.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/report.h"

namespace kinglet::cli {
namespace {

// 1 for each pair that is ranked as in the file, 0 for the reverse, and 0.5 for a tie.
std::vector<double> correctness_of(std::vector<double> margins) {
  for (double& margin : margins) margin = margin == 0 ? 0.5 : static_cast<double>(margin > 0);
  return margins;
}

std::vector<double> length_margins(std::span<const Preference> preferences) {
  std::vector<double> margins;
  for (const Preference& pair : preferences)
    margins.push_back(static_cast<double>(std::ssize(pair.chosen) - std::ssize(pair.rejected)));
  return margins;
}

}  // namespace

int run_eval_reward(const Arguments& arguments) {
  check_outputs(arguments, {arguments.teacher_scores});
  const std::vector<Preference> preferences =
      sample_evenly(read_training_files(arguments.data_files, RecordKind::kPreferences).preferences,
                    arguments.max_requests);
  const Model model = open_model(arguments.model);
  const OpenedReward opened = open_reward(arguments.reward, arguments.model, model);
  std::optional<OpenedReward> teacher;
  if (arguments.teacher_request().is_given())
    teacher = open_reward(arguments.teacher_request(), arguments.model, model);

  const std::vector<double> correct = correctness_of(margins_of(opened.reward, preferences, std::nullopt));
  const std::vector<double> length_correct = correctness_of(length_margins(preferences));
  Report report;
  report.add("pairs", preferences.size())
      .add("added_bytes", opened.added_bytes)
      .add("accuracy", eval::mean_of(correct))
      .add("longer_wins", eval::mean_of(length_correct).value)
      .add("over_longer", eval::difference_of(correct, length_correct));
  if (teacher) {
    const std::vector<double> teacher_correct =
        correctness_of(margins_of(teacher->reward, preferences, arguments.teacher_scores));
    report.add("teacher_added_bytes", teacher->added_bytes)
        .add("teacher_accuracy", eval::mean_of(teacher_correct))
        .add("teacher_over_longer", eval::difference_of(teacher_correct, length_correct))
        .add("kept", eval::ratio_of(correct, teacher_correct));
  }
  report.print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
