// `kinglet eval perplexity`: perplexity on a text or on chats, and KL from an optional f32 reference.
#include "base/error.h"
#include "tools/cli/report.h"
#include "tools/cli/scoring.h"

namespace kinglet::cli {

int run_eval_perplexity(const Arguments& arguments) {
  const std::optional<std::string>& file = arguments.input.file;
  if (!file && arguments.data_files.empty())
    fail(ErrorCode::kInvalidArgument, "--text is required, or else --data");
  const std::string text = file ? read_text(arguments.input, LineEnds::kUnix) : "";
  const TrainingFiles chats = read_training_files(arguments.data_files);
  const AdaptedModel opened = open_adapted(arguments.model, arguments.adapters, arguments.session);
  const std::optional<Model> reference = open_reference(arguments);
  eval::PerplexityOptions options = arguments.perplexity;
  options.session = opened.session;
  const eval::Perplexity result = file ? score_text(opened.model, reference, *file, text, options)
                                       : score_chats(opened.model, reference, chats.data, options);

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
