#include "quantize/ngram_packer.h"

#include <cmath>
#include <deque>
#include <map>

#include "base/error.h"
#include "base/small_sort.h"
#include "quantize/ngram_prompts.h"
#include "runtime/scheduler.h"
#include "runtime/session_memory.h"
#include "runtime/transcript.h"

namespace kinglet::quantize {
namespace {

using speculative::Candidates;
using speculative::NgramEntry;

constexpr int kMaxNgramEntries = 8192;
constexpr int kEntriesPerToken = 2;  // twice the tokens would give only 3% more right drafts
constexpr int kVocabularyPerEntry = 6;
constexpr int kNgramContext = 144;
constexpr int kNgramBatch = 8;  // as many rows as a pass takes while it is memory-bound
constexpr int kMinNgramBatch = 2;
constexpr std::uint64_t kMinBatchBytes = 64'000'000;

int ngram_entries(const graph::Graph& graph) {
  return std::min(kMaxNgramEntries, graph.vocabulary() / kVocabularyPerEntry);
}

// The replies that are generated together. Their caches take up to a quarter of the model's size.
struct ReplyBatch {
  explicit ReplyBatch(runtime::Engine& engine)
      : length(std::min(kNgramContext, engine.info().trained_context)),
        options{.context = length < cache::kMinContext ? 0 : length},
        reply_bytes(runtime::resolve_shape(engine, options, kNoLimit).bytes_alone(kNoLimit) +
                    sizeof(float) * engine.info().vocabulary),
        size(static_cast<int>(
            std::clamp<std::uint64_t>(std::max(engine.info().file_bytes / 4, kMinBatchBytes) / reply_bytes,
                                      kMinNgramBatch, kNgramBatch))) {}

  int length;
  SessionOptions options;
  std::uint64_t reply_bytes;
  int size;
};

// A model that cannot chat continues the request as plain text.
std::vector<Token> encode_request(const runtime::Engine& engine,
                                  const std::optional<runtime::Transcript>& chat, std::string_view request,
                                  int max_tokens) {
  const std::array messages = {Message{"user", std::string(request)}};
  std::optional<std::vector<Token>> tokens;
  if (chat)
    tokens = if_succeeds(
        [&] { return chat->encode(0, messages, runtime::Transcript::Ending::kGenerationPrompt).ids; });
  if (!tokens || tokens->empty()) tokens = engine.tokenizer().encode(messages[0].content + '\n');
  if (tokens->empty()) tokens->push_back(0);
  return {tokens->end() - std::min<std::ptrdiff_t>(std::ssize(*tokens), max_tokens), tokens->end()};
}

class NgramCounts {
 public:
  void add(std::span<const Token> tokens, const Candidates& prediction) {
    for (std::size_t order = 1; order <= std::min<std::size_t>(tokens.size(), NgramEntry::kMaxOrder);
         ++order) {
      Context& context = contexts_[NgramEntry::key_of(tokens.last(order))];
      context.order = order;
      ++context.count;
      context.predicted.insert(context.predicted.end(), prediction.begin(), prediction.end());
    }
  }

  // The most frequent contexts, and among equals the shortest. Empty entries pad the table to its size.
  std::vector<NgramEntry> table(std::size_t size) const {
    std::multimap<std::int64_t, NgramEntry> by_rank;
    for (const auto& [key, context] : contexts_)
      by_rank.emplace(static_cast<std::int64_t>(context.order) - std::int64_t{4} * context.count,
                      entry_of(key, context));
    std::vector<NgramEntry> entries(size, {.key = UINT32_MAX});
    auto ranked = by_rank.begin();
    for (std::size_t index = 0; index < std::min(size, by_rank.size()); ++index)
      entries[index] = (ranked++)->second;
    heap_sort(entries, &NgramEntry::key);
    return entries;
  }

 private:
  struct Context {
    std::size_t order = 0;
    std::uint32_t count = 0;
    std::vector<Drafter::Guess> predicted;
  };

  static NgramEntry entry_of(std::uint32_t key, const Context& context) {
    std::map<Token, float> means;
    for (const auto& [token, probability] : context.predicted)
      means[token] += probability / static_cast<float>(context.count);
    Candidates best;
    for (const auto& [token, mean] : means) {
      if (token >> NgramEntry::kTokenBits == 0) best.add({token, mean});
    }
    NgramEntry entry = {key, context.count};
    std::size_t used = 0;
    for (const auto& [token, mean] : best) {
      const auto level = static_cast<std::uint32_t>(std::lround(std::min(mean, 1.0F) * NgramEntry::kCertain));
      if (used < entry.tokens.size()) entry.tokens[used++] = level << NgramEntry::kTokenBits | token;
    }
    return entry;
  }

  std::map<std::uint32_t, Context> contexts_;
};

}  // namespace

std::uint64_t ngram_table_bytes(const graph::Graph& graph) {
  return ngram_entries(graph) * sizeof(NgramEntry);
}

std::uint64_t ngram_packing_bytes(runtime::Engine& engine) {
  constexpr std::uint64_t kCountBytesPerEntry = 400;
  const ReplyBatch batch(engine);
  return engine.model_memory().mapped + engine.model_memory().dirty + batch.size * batch.reply_bytes +
         kCountBytesPerEntry * ngram_entries(engine.graph());
}

std::vector<NgramEntry> make_ngram_table(const std::shared_ptr<runtime::Engine>& engine, ProgressFn report) {
  const ReplyBatch batch(*engine);
  const std::optional<runtime::Transcript> chat = if_succeeds([&] { return runtime::Transcript(*engine); });
  std::string_view requests;
  const auto start_reply = [&](runtime::Sequence& sequence) {
    if (requests.empty()) requests = kNgramPrompts;
    const std::string_view request = requests.substr(0, requests.find('\n'));
    requests.remove_prefix(std::min(request.size() + 1, requests.size()));
    const std::vector<Token> prompt = encode_request(*engine, chat, request, std::max(batch.length / 2, 1));
    const int shared = runtime::shared_prefix(sequence.tokens(), std::span(prompt).first(prompt.size() - 1));
    sequence.replace(shared, std::span(prompt).subspan(shared));
  };
  std::deque<runtime::Sequence> sequences;
  while (std::ssize(sequences) < batch.size) start_reply(sequences.emplace_back(engine, batch.options));

  runtime::Sampler sampler(engine->cpu_path(), engine->sampler_scratch(),
                           {.temperature = 0.9F, .top_k = 40, .top_p = 1, .seed = 1});
  NgramCounts counts;
  const int entries = ngram_entries(engine->graph());
  const int tokens =
      entries / kEntriesPerToken * batch.size / kNgramBatch;  // a smaller batch takes no more passes
  for (int counted = 0; counted < tokens;) {
    report(static_cast<double>(counted) / tokens);
    runtime::Scheduler::step(sequences.size(), [&](std::size_t index) { return &sequences[index]; });
    for (runtime::Sequence& sequence : sequences) {
      if (sequence.pending() > 0) continue;
      const Candidates prediction = Candidates::from_logits(*engine->cpu_path().floats, sequence.logits());
      counts.add(sequence.tokens(), prediction);
      ++counted;
      const bool can_go_on = !prediction.empty() && sequence.size() < batch.length;
      const Token token = can_go_on ? sampler.sample(sequence.logits(), {}) : 0;
      if (can_go_on && !engine->is_end(token)) {
        sequence.queue({&token, 1});
      } else {
        start_reply(sequence);
      }
    }
  }
  return counts.table(entries);
}

}  // namespace kinglet::quantize
