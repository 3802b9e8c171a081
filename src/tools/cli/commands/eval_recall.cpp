// `kinglet eval recall`: a needle-in-a-haystack test of long-context recall.
#include "base/error.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {

int run_eval_recall(const Arguments& arguments) {
  const std::string text = read_text(arguments.input, LineEnds::kUnix);
  const AdaptedModel opened = open_adapted(arguments.model, arguments.adapters, arguments.session);
  ProgressBar bar("Scoring");
  eval::RecallOptions options = arguments.recall;
  options.session = opened.session;
  options.progress = bar.callback();
  const eval::Recall result = with_error_prefix("cannot score " + *arguments.input.file, [&] {
    return eval::measure_recall(opened.model, text, options);
  });
  bar.erase();
  Report()
      .add("recall", static_cast<double>(result.recalled) / result.facts)
      .add("recalled", result.recalled)
      .add("facts", result.facts)
      .add("nats_per_fact", result.nats_per_fact)
      .add("windows", result.windows)
      .add("cache_bytes", result.cache_bytes)
      .print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
