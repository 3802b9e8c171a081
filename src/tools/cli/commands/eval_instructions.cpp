// `kinglet eval instructions`: IFEval scores, with an optional paired comparison against a reference model.
#include "base/error.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/data/ifeval_files.h"
#include "tools/cli/report.h"

namespace kinglet::cli {
namespace {

std::optional<IfevalResult> sit_reference(const Arguments& arguments, const IfevalDataset& exam) {
  if (!arguments.reference && !arguments.reference_replies) return std::nullopt;
  std::optional<Model> reference;
  if (arguments.reference)
    reference =
        about("--reference", [&] { return open_beside(arguments.model, *arguments.reference, "f32"); });
  return sit(exam, reference ? &*reference : nullptr, arguments.reference_replies, arguments.answer_tokens);
}

}  // namespace

int run_eval_instructions(const Arguments& arguments) {
  // --reference-replies is an output with --reference, and an input without it.
  if (arguments.reference) {
    check_outputs(arguments, {arguments.replies, arguments.reference_replies});
  } else {
    check_outputs(arguments, {arguments.replies}, arguments.reference_replies);
  }
  const IfevalDataset exam = read_ifeval(arguments.data_files, arguments.ifeval_prompts);
  const Model model = open_model(arguments.model);
  const std::optional<IfevalResult> reference = sit_reference(arguments, exam);
  const IfevalResult own = sit(exam, &model, arguments.replies, arguments.answer_tokens);

  const eval::Scores scores = eval::score(own.marks);
  Report report;
  report.add("score", scores.mean())
      .add("prompts_strict", scores.prompts_strict)
      .add("rules_strict", scores.rules_strict)
      .add("prompts_loose", scores.prompts_loose)
      .add("rules_loose", scores.rules_loose);
  if (reference) {
    const eval::Paired paired = eval::compare(own.marks, reference->marks);
    report.add("reference_score", eval::score(reference->marks).mean())
        .add("difference", paired.difference)
        .add("kept", paired.kept);
  }
  std::vector<std::string> left_out;
  left_out.reserve(exam.left_out.size());
  for (const auto& [type, count] : exam.left_out) left_out.push_back(type);
  report.add("prompts", exam.tasks.size())
      .add("left_out", std::span<const std::string>(left_out))
      .print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
