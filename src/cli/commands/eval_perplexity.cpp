#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/progress_bar.h"
#include "cli/report.h"

namespace kinglet::cli {
namespace {

// The reference is only the yardstick, so --memory does not bind it.
Model open_reference(const Arguments& arguments) {
  ModelRequest request = arguments.model;
  request.name = *arguments.reference;
  request.bits = "f32";
  request.options.memory = 0;
  return about("--reference", [&] { return open_model(request); });
}

eval::Perplexity measure(const Arguments& arguments) {
  const std::string text = read_text(arguments.input, LineEnds::kUnix);
  const AdaptedModel opened = open_adapted(arguments.model, arguments.adapters, arguments.session);
  const Model& model = opened.model;
  const std::optional<Model> reference =
      arguments.reference ? std::optional(open_reference(arguments)) : std::nullopt;
  ProgressBar bar("Scoring");
  eval::PerplexityOptions options = arguments.perplexity;
  options.session = opened.session;
  options.progress = bar.callback();
  return about("cannot score " + *arguments.input.file, [&] {
    return eval::measure_perplexity(model, reference ? &*reference : nullptr, text, options);
  });
}

}  // namespace

int run_eval_perplexity(const Arguments& arguments) {
  const eval::Perplexity result = measure(arguments);
  Report report;
  report.add("perplexity", result.perplexity).add("bits_per_byte", result.bits_per_byte);
  if (result.comparison) {
    report.add("reference_perplexity", result.comparison->reference_perplexity)
        .add("kl", result.comparison->kl)
        .add("top1", result.comparison->top1);
  }
  report.add("windows", result.windows)
      .add("scored_tokens", result.scored_tokens)
      .add("cache_bytes", result.cache_bytes)
      .add("compressed_throughout", result.compressed_throughout)
      .print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
