#include "tools/eval/recall.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "base/progress.h"
#include "runtime/access.h"
#include "runtime/scheduler.h"
#include "tools/eval/scorer.h"

namespace kinglet::eval {
namespace {

using Tokens = std::vector<Token>;

constexpr std::array<const char*, RecallOptions::kMaxFacts> kThings = {
    "attic",  "barn",    "boat",   "bridge",  "cabin",  "camera", "castle",  "cellar", "chapel", "clinic",
    "desk",   "factory", "farm",   "fridge",  "garage", "garden", "gate",    "gym",    "harbor", "hotel",
    "island", "kitchen", "laptop", "library", "locker", "market", "mill",    "museum", "office", "piano",
    "pool",   "printer", "radio",  "school",  "stable", "studio", "theater", "tower",  "truck",  "vault"};

struct Fact {
  Tokens sentence;
  int code_start;  // an index into `sentence`
  int code_end;
};

// The standard library's shuffle differs between systems.
template <class Range>
void shuffle(Range& items, std::mt19937& rng) {
  for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[rng() % left]);
}

std::vector<Fact> make_facts(const text::Tokenizer& tokenizer, int count, std::mt19937& rng) {
  const auto encode = [&](std::string text) {
    return tokenizer.encode(text::MarkedText{std::move(text), {}});
  };
  auto things = kThings;
  shuffle(things, rng);
  std::vector<Fact> facts;
  for (const char* thing : std::span(things).first(count)) {
    const std::string question = fmt::format("\nThe code for the {} is ", thing);
    const std::string answer = question + std::to_string(1000 + rng() % 9000);
    Tokens sentence = encode(answer);
    const Tokens question_tokens = encode(question);
    const auto start =
        static_cast<int>(std::ranges::mismatch(sentence, question_tokens).in1 - sentence.begin());
    const auto end = static_cast<int>(sentence.size());
    std::ranges::copy(encode(".\n"), std::back_inserter(sentence));
    facts.push_back({std::move(sentence), start, end});
  }
  return facts;
}

Tokens insert_facts(std::span<const Token> text, std::span<const Fact> facts) {
  std::size_t sentences = 0;
  for (const Fact& fact : facts) sentences += fact.sentence.size();
  if (text.size() < 4 * sentences) {
    fail(ErrorCode::kInvalidArgument, "{} facts need a context of at least {} tokens, not {}", facts.size(),
         4 * sentences, text.size());
  }
  const std::size_t gap = (text.size() / 2 - sentences) / facts.size();
  text = text.first(text.size() - 2 * sentences);
  Tokens tokens;
  for (const Fact& fact : facts) {
    tokens.insert(tokens.end(), text.begin(), text.begin() + static_cast<std::ptrdiff_t>(gap));
    tokens.insert(tokens.end(), fact.sentence.begin(), fact.sentence.end());
    text = text.subspan(gap);
  }
  tokens.insert(tokens.end(), text.begin(), text.end());
  return tokens;
}

void score_fact(runtime::Sequence& sequence, const Fact& fact, Recall& result) {
  const kernels::FloatKernels& floats = *sequence.engine().cpu_path().floats;
  const int vocabulary = sequence.engine().info().vocabulary;
  const std::span sentence(fact.sentence);
  const auto scored = sentence.subspan(fact.code_start - 1, fact.code_end - fact.code_start);
  std::vector<float> logits(scored.size() * vocabulary);
  sequence.queue(sentence.first(fact.code_start - 1));
  runtime::Scheduler::score(sequence, scored, logits.data());
  sequence.queue(sentence.subspan(fact.code_end - 1));
  bool recalled = true;
  for (std::size_t index = 0; index < scored.size(); ++index) {
    float* row = &logits[index * vocabulary];
    const Token token = sentence[fact.code_start + index];
    const float* top_logit = std::max_element(row, row + vocabulary);
    const float top = *top_logit;
    const float target_logit = row[token];
    recalled = recalled && top_logit == row + token;
    result.nats_per_fact += std::log(floats.exponentials(row, top, 1, vocabulary, row)) + top - target_logit;
  }
  ++result.facts;
  result.recalled += recalled ? 1 : 0;
}

}  // namespace

Recall measure_recall(const Model& model, std::string_view text, const RecallOptions& options) {
  if (options.windows < 1 || options.facts < 1 || options.facts > RecallOptions::kMaxFacts) {
    fail(ErrorCode::kInvalidArgument, "recall needs at least one window, with from 1 to {} facts",
         RecallOptions::kMaxFacts);
  }
  runtime::Access::engine(model)->require_full_logits("recall");
  const Tokens tokens = unwrap(model.tokenize(text));
  Recall result{.windows = windows_in(tokens, options.context, options.windows)};
  runtime::Sequence sequence(runtime::Access::engine(model),
                             device::session_for(model, options.session, options.context));
  for (int window = 0; window < result.windows; ++window) {
    std::mt19937 rng(window);
    std::vector<Fact> facts = make_facts(sequence.engine().tokenizer(), options.facts, rng);
    sequence.truncate(0, 0);
    sequence.queue(insert_facts(window_at(model, tokens, options.context, window), facts));
    prefill_pending(sequence, [&] {
      report_progress(options.progress,
                      (window + static_cast<double>(sequence.done()) / options.context) / result.windows,
                      "scoring");
    });
    shuffle(facts, rng);
    for (const Fact& fact : facts) score_fact(sequence, fact, result);
    result.cache_bytes = std::max(result.cache_bytes, sequence.cache().status().bytes);
  }
  if (!std::isfinite(result.nats_per_fact))
    fail(ErrorCode::kDamaged, "the scores of {} are not finite", sequence.engine().file().name());
  result.nats_per_fact /= result.facts;
  return result;
}

}  // namespace kinglet::eval
