#include "tools/eval/perplexity.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/progress.h"
#include "runtime/access.h"
#include "tools/eval/scorer.h"

namespace kinglet::eval {
namespace {

[[noreturn]] void fail_other_vocabulary() {
  fail(ErrorCode::kInvalidArgument, "the reference has another vocabulary, so the two cannot be compared");
}

std::vector<Token> tokens_to_score(const Model& model, const Model* reference, std::string_view text,
                                   const PerplexityOptions& options) {
  if (options.context < 4 || options.windows < 1)
    fail(ErrorCode::kInvalidArgument, "scoring needs at least one window of at least 4 tokens");
  std::vector<Token> tokens = unwrap(model.tokenize(text));
  const int windows = windows_in(tokens, options.context, options.windows);
  if (reference != nullptr && unwrap(reference->tokenize(text)) != tokens) fail_other_vocabulary();
  tokens.resize(static_cast<std::size_t>(windows) * options.context);
  runtime::Access::engine(model)->check_tokens(tokens);
  return tokens;
}

}  // namespace

Perplexity measure_perplexity(const Model& model, const Model* reference, std::string_view text,
                              const PerplexityOptions& options) {
  const std::vector<Token> tokens = tokens_to_score(model, reference, text, options);
  std::vector<std::uint8_t> is_scored(options.context / 2 + 1, 0);
  is_scored.resize(options.context, 1);
  std::vector<Passage> windows;
  windows.reserve(tokens.size() / options.context);
  for (int index = 0; index < std::ssize(tokens) / options.context; ++index)
    windows.push_back({window_at(model, tokens, options.context, index), is_scored});
  return measure_perplexity(model, reference, windows, options);
}

Perplexity measure_perplexity(const Model& model, const Model* reference, std::span<const Passage> passages,
                              const PerplexityOptions& options) {
  if (reference != nullptr && (reference->info().vocabulary != model.info().vocabulary ||
                               runtime::Access::engine(model)->tokenizer().first_difference(
                                   runtime::Access::engine(*reference)->tokenizer())))
    fail_other_vocabulary();
  runtime::Access::engine(model)->require_full_logits("perplexity");
  const int context = options.context;
  Scorer scorer(model, device::session_for(model, options.session, context));
  std::optional<Scorer> reference_scorer;
  if (reference != nullptr)
    reference_scorer.emplace(*reference,
                             SessionOptions{.context = context, .cache_policy = CachePolicy::full()});

  const int rows = reference_scorer ? std::min(scorer.scored_rows(), reference_scorer->scored_rows())
                                    : scorer.scored_rows();

  Perplexity result;
  result.windows = static_cast<int>(passages.size());
  Comparison sums;
  std::size_t bytes = 0;
  for (int index = 0; index < result.windows; ++index) {
    const std::span<const Token> window = passages[index].tokens;
    const std::vector<std::uint8_t>& is_scored = passages[index].is_scored;
    const auto length = static_cast<int>(window.size());
    const auto start = static_cast<int>(std::ranges::find(is_scored, 1) - is_scored.begin()) - 1;
    const auto notify = [&](int done) {
      report_progress(options.progress, (index + static_cast<double>(done) / length) / result.windows,
                      "scoring");
    };
    scorer.start(window.first(start), notify);
    if (reference_scorer) reference_scorer->start(window.first(start), [&](int /*done*/) { notify(start); });
    for (int first = start; first < length - 1; first += rows) {
      notify(first);
      if (first == start) result.compressed_throughout = scorer.cache_status().compressed;
      const int count = std::min(rows, length - 1 - first);
      scorer.score(window.subspan(first, count));
      if (reference_scorer) reference_scorer->score(window.subspan(first, count));
      result.cache_bytes = std::max(result.cache_bytes, scorer.cache_status().bytes);
      for (int row = 0; row < count; ++row) {
        if (is_scored[first + row + 1] == 0) continue;
        ++result.scored_tokens;
        const Token actual = window[first + row + 1];
        bytes += runtime::Access::engine(model)->tokenizer().bytes(actual).size();
        scorer.predict(row, actual);
        if (!reference_scorer) continue;
        reference_scorer->predict(row, actual);
        sums.kl += reference_scorer->kl_divergence(scorer);
        sums.top1 += reference_scorer->top_token() == scorer.top_token() ? 1 : 0;
      }
    }
  }
  const double count = result.scored_tokens;
  result.perplexity = std::exp(scorer.loss() / count);
  result.bits_per_byte = scorer.loss() / std::numbers::ln2 / static_cast<double>(bytes);
  if (reference_scorer)
    result.comparison = {std::exp(reference_scorer->loss() / count), std::max(sums.kl / count, 0.0),
                         sums.top1 / count};
  return result;
}

}  // namespace kinglet::eval
