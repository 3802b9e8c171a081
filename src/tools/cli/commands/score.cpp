// `kinglet score`: the probabilities of whole labels, as replies or as continuations.
#include "base/error.h"
#include "kinglet/session.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/piped_input.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {
namespace {

std::vector<Score> score_labels(const Arguments& arguments, const AdaptedModel& opened,
                                const std::string& text) {
  const CatchInterrupts interrupt_guard;
  ProgressBar bar("Scoring");
  if (arguments.is_raw)
    return unwrap(
        unwrap(Session::create(opened.model, opened.session)).score(text, arguments.labels, bar.callback()));
  if (!opened.model.info().has_chat_template)
    fail(ErrorCode::kTemplate, "{} has no chat template. Give --raw.", arguments.model.name);
  const ChatOptions options = {.system = arguments.system, .session = opened.session, .thinking = false};
  return unwrap(unwrap(Chat::create(opened.model, options)).score(text, arguments.labels, bar.callback()));
}

}  // namespace

int run_score(const Arguments& arguments) {
  const std::string text = read_prompt(arguments.input, LineEnds::kUnix);
  const std::vector<Score> scores = score_labels(
      arguments, open_adapted(arguments.model, arguments.adapters, arguments.session, "off"), text);
  Json objects = Json::array();
  for (const Score& score : scores) {
    const std::string& label = arguments.labels[objects.size()];
    if (!arguments.json) print(fmt::format("{:.4f} {:9.3f}  {}\n", score.probability, score.logprob, label));
    objects.push_back({{"label", label},
                       {"probability", score.probability},
                       {"logprob", score.logprob},
                       {"tokens", score.tokens}});
  }
  if (arguments.json) Report().add("scores", objects).print(true);
  return 0;
}

}  // namespace kinglet::cli
