#include "tools/cli/scoring.h"

#include "base/error.h"
#include "runtime/access.h"
#include "tools/cli/terminal/progress_bar.h"
#include "train/corpus.h"

namespace kinglet::cli {

// The reference is only a baseline, so --memory does not apply to it.
std::optional<Model> open_reference(const Arguments& arguments) {
  if (!arguments.reference) return std::nullopt;
  ModelRequest request = arguments.model;
  request.name = *arguments.reference;
  request.bits = "f32";
  request.options.memory = 0;
  request.options.vocabulary.clear();
  return with_error_prefix("--reference", [&] { return open_model(request); });
}

eval::Perplexity score_text(const Model& model, const std::optional<Model>& reference,
                            const std::string& file, const std::string& text,
                            eval::PerplexityOptions options) {
  ProgressBar bar("Scoring");
  options.progress = bar.callback();
  return with_error_prefix("cannot score " + file, [&] {
    return eval::measure_perplexity(model, reference ? &*reference : nullptr, text, options);
  });
}

eval::Perplexity score_chats(const Model& model, const std::optional<Model>& reference,
                             const TrainingData& data, eval::PerplexityOptions options) {
  if (!data.texts.empty())
    fail(ErrorCode::kInvalidArgument, "--data must hold only chats. Give plain text with --text.");
  const train::Corpus corpus = train::read_corpus(*runtime::Access::engine(model), data, options.context - 1);
  std::vector<eval::Passage> passages;
  for (const auto& [first, count] : corpus.sequences) {
    if (std::ssize(passages) == options.windows) break;
    const auto tokens = std::span(corpus.tokens).subspan(first, count + 1);
    const auto loss_mask = std::span(corpus.loss_mask).subspan(first, count + 1);
    passages.push_back({{tokens.begin(), tokens.end()}, {loss_mask.begin(), loss_mask.end()}});
  }
  if (passages.empty()) fail(ErrorCode::kInvalidArgument, "--data has no reply to score");
  ProgressBar bar("Scoring");
  options.progress = bar.callback();
  return eval::measure_perplexity(model, reference ? &*reference : nullptr, passages, options);
}

}  // namespace kinglet::cli
