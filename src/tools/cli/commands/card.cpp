// `kinglet card`: measures a packed model's speed, memory and quality for a Markdown model card.
#include <sys/resource.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "tools/cli/card_text.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/report.h"
#include "tools/cli/scoring.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli {
namespace {

std::uint64_t peak_resident_bytes() {
#ifdef __APPLE__
  constexpr std::uint64_t kUnit = 1;
#else
  constexpr std::uint64_t kUnit = 1024;
#endif
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return kUnit * usage.ru_maxrss;
}

// The median decoding speedup. Runs alternate, so that drift in machine speed affects both models equally.
double measure_decode_speedup(const Model& model, const Model& reference) {
  std::array<double, 5> ratios{};
  const device::SpeedOptions options = {.prompt = 0, .generate = 16, .runs = 1};
  for (double& ratio : ratios)
    ratio = device::measure_speed(model, options).decode_tokens_per_s /
            device::measure_speed(reference, options).decode_tokens_per_s;
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

// Speed and memory are measured first, before the reference model is loaded.
CardResults measure_for_card(const Arguments& arguments, const Model& model) {
  CardResults results;
  const std::string text = arguments.input.file ? read_text(arguments.input, LineEnds::kUnix) : "";
  const TrainingFiles chats = read_training_files(arguments.data_files);
  if (arguments.ifeval_file) results.ifeval = read_ifeval({*arguments.ifeval_file}, arguments.ifeval_prompts);
  if (results.ifeval && arguments.reference_replies)
    results.reference_ifeval_result =
        run_ifeval(*results.ifeval, nullptr, arguments.reference_replies, arguments.ifeval_max_tokens);

  const int trained_context = model.info().trained_context;
  results.speed_options.prompt = std::min(results.speed_options.prompt, trained_context);
  results.speed = device::measure_speed(model, results.speed_options);
  results.peak_bytes = peak_resident_bytes();
  results.context = std::min(CardResults::kContext, trained_context);
  results.memory = unwrap(model.estimate_memory({.context = results.context}));

  const std::optional<Model> reference = open_reference(arguments);
  if (reference) results.decode_speedup = measure_decode_speedup(model, *reference);
  const eval::PerplexityOptions options = {.context = std::min(arguments.perplexity.context, trained_context),
                                           .windows = arguments.card_windows};
  if (arguments.input.file)
    results.text = with_error_prefix("cannot score " + *arguments.input.file,
                                     [&] { return score_text(model, reference, text, options); });
  if (!arguments.data_files.empty()) results.chats = score_chats(model, reference, chats.data, options);
  if (results.ifeval)
    results.ifeval_result =
        run_ifeval(*results.ifeval, &model, arguments.replies, arguments.ifeval_max_tokens);
  return results;
}

}  // namespace

int run_card(const Arguments& arguments) {
  if (!arguments.ifeval_file && (arguments.replies || arguments.reference_replies))
    fail(ErrorCode::kInvalidArgument, "replies need --instructions, which holds their prompts");
  const std::optional<std::string> output =
      arguments.output.empty() ? std::nullopt : std::optional(arguments.output);
  check_outputs(arguments, {output, arguments.replies}, arguments.reference_replies);
  if (source_folder(arguments.model.name, Needs::kTokenizer))
    fail(ErrorCode::kInvalidArgument, "a card describes a packed file. Run `kinglet pack {}` first.",
         arguments.model.name);
  const Model model = open_model(arguments.model);
  const std::string text = card_text(arguments, model, measure_for_card(arguments, model));
  if (output) write_file(*output, text, AtomicFile::Readers::kAny);
  if (arguments.json) {
    Report().add("markdown", text).print(true);
  } else if (!output) {
    print(text);
  }
  return 0;
}

}  // namespace kinglet::cli
