// `kinglet distill`: quantization-aware training of a quantized student on a teacher's predictions. A
// round-to-nearest student of the teacher's own checkpoint is first requantized with GPTQ.
#include "base/error.h"
#include "format/evaluation.h"
#include "quantize/calibrated_pack.h"
#include "quantize/distill/distillation.h"
#include "runtime/access.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/cli/trained_output.h"
#include "train/task_checksum.h"

namespace kinglet::cli {
namespace {

using quantize::Distillation;
using quantize::SourceWeights;

constexpr double kMinKl = 1e-7;  // a KL below this means identical predictions

using Engine = std::shared_ptr<runtime::Engine>;

void require_nonzero_kl(double kl, const quantize::WorkFolder& work) {
  if (!(kl < kMinKl)) return;
  work.remove();
  fail(ErrorCode::kInvalidArgument,
       "the student predicts just as the teacher does, which runs at 8 bits unless it is a packed file. "
       "There is nothing to learn.");
}

void stop_if_interrupted(ProgressBar& bar) {
  if (!interrupted()) return;
  bar.erase();
  print_note("run the same command to resume");
  fail_if_interrupted();
}

bool is_rounded_to_nearest(const runtime::Engine& model) {
  const std::vector<format::History::Step>& steps = model.description().history.steps;
  return !steps.empty() && steps.back().command == "pack" &&
         std::ranges::count(steps.back().options, "--effort") == 0;
}

bool can_requantize(const runtime::Engine& student, const runtime::Engine& teacher) {
  return is_rounded_to_nearest(student) && student.info().checkpoint == teacher.info().checkpoint &&
         (teacher.info().bits == "8" || teacher.info().bits == "f32");
}

// Requantizes the student with GPTQ. At the logits, one matrix's error is buried in the noise of all the
// others, so matching each layer's output first gains more in minutes than gradient descent does in hours.
Engine requantize_student(const Arguments& arguments, const runtime::Engine& student,
                          const train::Corpus& corpus) {
  const quantize::SourceModel source_model(
      source_folder(arguments.teacher, Needs::kEverything).value_or(arguments.teacher),
      {.threads = student.info().prompt_threads});
  const CatchInterrupts interrupt_guard;
  ProgressBar bar("Requantizing with GPTQ");
  const quantize::WorkFile requantized =
      quantize::requantize_with_gptq(source_model, student, corpus, arguments.output, [&](double done) {
        bar.show(done);
        stop_if_interrupted(bar);
      });
  return runtime::Access::engine(open_secondary_model(arguments.model, requantized.container().name(), "8"));
}

// The weights that the student was quantized from, if the student's or the teacher's name leads to them.
std::optional<SourceWeights> find_source_weights(const Arguments& arguments, const runtime::Engine& student,
                                                 const runtime::Engine& teacher) {
  const bool is_same_checkpoint = student.info().checkpoint == teacher.info().checkpoint;
  for (const std::string& name :
       {arguments.model.name, is_same_checkpoint ? arguments.teacher : arguments.model.name}) {
    if (const auto folder = source_folder(name, Needs::kEverything);
        folder && std::filesystem::is_directory(*folder))
      return std::optional<SourceWeights>(std::in_place, *folder, student.graph());
  }
  return is_same_checkpoint ? std::optional<SourceWeights>(teacher) : std::nullopt;
}

format::ModelDescription describe(const Arguments& arguments, const runtime::Engine& student,
                                  const runtime::Engine& teacher, const Distillation& distillation) {
  const Distillation::Progress& progress = distillation.progress();
  format::ModelDescription description = student.description();
  description.kl.reset();  // it was measured on the weights before distillation
  const std::string& source = teacher.description().history.source;
  std::vector<std::string> options = {"--teacher", source.empty() ? "TEACHER" : source, "--data", "DATA",
                                      "--steps",   std::to_string(progress.step)};
  if (arguments.learning_rate_scale != 1)
    options.insert(options.end(), {"--rate", fmt::format("{}", arguments.learning_rate_scale)});
  if (arguments.training.seed != 0)
    options.insert(options.end(), {"--seed", std::to_string(arguments.training.seed)});
  description.history.steps.push_back({"distill", options});
  // Adapters and drafts fit any quantization of their checkpoint, but another teacher makes this a new model.
  if (!distillation.is_self_distillation() && progress.best_step > 0)
    description.checkpoint = distillation.checkpoint_hash();
  return description;
}

}  // namespace

int run_distill(const Arguments& arguments) {
  check_outputs(arguments, {arguments.output});
  const TrainingFiles files = read_training_files(arguments.data_files);
  const Engine student = runtime::Access::engine(open_model(arguments.model));
  // An 8-bit teacher predicts almost the same as an f32 one, and is four times as fast.
  const Engine teacher = runtime::Access::engine(with_error_prefix(
      "--teacher", [&] { return open_secondary_model(arguments.model, arguments.teacher, "8"); }));
  Distillation::check(*student, *teacher);
  train::Corpus corpus =
      train::read_corpus(*student, files.data, Distillation::max_sequence_tokens(*student, *teacher));

  quantize::WorkFolder work(arguments.output);
  Engine initial_student = student;
  std::optional<double> kl_before_gptq;
  if (can_requantize(*student, *teacher)) {
    kl_before_gptq = Distillation::held_out_loss(*student, *teacher, corpus);
    require_nonzero_kl(*kl_before_gptq, work);
    const Engine requantized = requantize_student(arguments, *student, corpus);
    if (Distillation::held_out_loss(*requantized, *teacher, corpus) < *kl_before_gptq)
      initial_student = requantized;
  }
  const std::optional<SourceWeights> source_weights =
      initial_student == student && is_rounded_to_nearest(*student)
          ? find_source_weights(arguments, *student, *teacher)
          : std::nullopt;
  Distillation distillation(*initial_student, *teacher, source_weights ? &*source_weights : nullptr,
                            std::move(corpus),
                            {arguments.training.steps, arguments.max_seconds(), arguments.learning_rate_scale,
                             arguments.training.seed},
                            work);
  const Distillation::Progress& progress = distillation.progress();
  const double before = kl_before_gptq.value_or(progress.initial_kl);
  require_nonzero_kl(before, work);
  const CatchInterrupts interrupt_guard;
  ProgressBar bar("Distilling");
  distillation.run([&](double done) {
    bar.show(done,
             fmt::format("step {}, held-out KL {:.4f} from {:.4f}", progress.step, progress.best_kl, before));
    stop_if_interrupted(bar);
  });
  bar.erase();

  const format::Evaluation result = {
      .task = train::checksum_of(fmt::format("{} {} {}", student->identity(), teacher->identity(),
                                             train::task_checksum(*student, files.data))),
      .loss_before = before,
      .loss_after = progress.best_kl};
  const bool replaces =
      format::may_replace(arguments.output, format::kModelFile, result, !progress.has_diverged);
  const std::string path = replaces ? arguments.output : fallback_path(arguments.output);
  format::ContainerWriter out(path, format::kModelFile);
  distillation.write_best(out);
  format::write_evaluation(out, result);
  format::write_description(out, describe(arguments, *student, *teacher, distillation));
  out.commit();
  work.remove();
  if (progress.has_diverged)
    print_note(
        fmt::format("it stopped after step {}, since the loss was not finite. Lower --rate.", progress.step));
  Report()
      .add("path", path)
      .add("bytes", std::filesystem::file_size(path))
      .add("steps", progress.step)
      .add("best_step", progress.best_step)
      .add("tokens", progress.tokens)
      .add("tokens_per_s", static_cast<double>(progress.tokens) / progress.seconds)
      .add("held_out_before", before)
      .add("held_out_matched", progress.initial_kl)
      .add("held_out_after", progress.best_kl)
      .print(arguments.json);
  return training_exit_status(arguments.output, path, result.improved(),
                              "Give more data or time, or lower --rate");
}

}  // namespace kinglet::cli
