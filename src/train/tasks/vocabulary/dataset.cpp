#include "train/tasks/vocabulary/dataset.h"

#include <map>

#include "base/progress.h"
#include "text/text_stream.h"
#include "text/utf8.h"
#include "train/batch_schedule.h"
#include "train/random.h"
#include "train/rendered_text.h"
#include "train/tasks/vocabulary/merges.h"
#include "train/text_generation.h"

namespace kinglet::train {
namespace {

constexpr std::size_t kMinPassages = 10;  // so that a tenth of a short text can be held out
constexpr std::size_t kMinPassageTokens = 32;
constexpr std::size_t kMaxWordTokens = 64;

// Replay text: sampled from the model, to stand for the languages that it already knows.
constexpr std::size_t kReplayRatio = 8;  // the user's text has this many times as many tokens
constexpr std::size_t kMaxReplayTokens = 16'384;
constexpr std::size_t kReplayBatch = 16;
constexpr int kReplayLength = 128;
constexpr std::int64_t kReplayPenalty = 4;  // a pair must be this many times as frequent in the user's text

// Rarer tokens cannot be learned well, and too many are slow to train.
constexpr std::int64_t kMinPairCount = 6;
constexpr int kDefaultMaxTokens = 4096;

using Passage = std::vector<std::size_t>;  // indices into WordTable::words()

class WordTable {
 public:
  explicit WordTable(const runtime::Engine& engine) : engine_(engine) {}

  std::vector<Word>& words() { return words_; }

  // Splits text into passages of words. No new token spans a space, even if the pre-tokenizer's words do.
  std::vector<Passage> split(const text::Words& text, std::size_t length) {
    engine_.check_tokens(text.ids);
    const auto starts_word = [&](std::size_t at) {
      return !text.continues_word[at] ||
             engine_.tokenizer().bytes(text.ids[at]).find_first_of(" \t\r\n") == 0 ||
             engine_.tokenizer().bytes(text.ids[at - 1]).ends_with('\n');
    };
    std::vector<Passage> passages;
    std::size_t remaining = 0;
    for (std::size_t first = 0, end = 0; first < text.ids.size(); first = end) {
      const std::size_t limit = std::min(first + std::min(kMaxWordTokens, length), text.ids.size());
      for (end = first + 1; end < limit && !starts_word(end);) ++end;
      if (end - first > remaining) {
        passages.emplace_back();
        remaining = length;
      }
      remaining -= end - first;
      const auto [entry, is_new] =
          indices_.try_emplace({&text.ids[first], &text.ids[first] + (end - first)}, words_.size());
      if (is_new) words_.push_back({entry->first});
      passages.back().push_back(entry->second);
    }
    return passages;
  }

  void add_weight(const Passage& passage, std::int64_t weight) {
    for (const std::size_t word : passage) words_[word].weight += weight;
  }

 private:
  const runtime::Engine& engine_;
  std::vector<Word> words_;
  std::map<std::vector<Token>, std::size_t> indices_;
};

std::vector<text::Words> generate_replay(const std::shared_ptr<runtime::Engine>& engine, std::size_t tokens,
                                         int length, const Progress& progress) {
  std::mt19937_64 random = random_stream(0, 0);
  std::vector<std::vector<Token>> windows((tokens + length - 1) / length, text_prefix(*engine));
  for (std::vector<Token>& window : windows)
    window.push_back(static_cast<Token>(random() % engine->info().vocabulary));
  for (std::size_t first = 0; first < windows.size(); first += kReplayBatch) {
    const auto group = std::span(windows).subspan(first, std::min(kReplayBatch, windows.size() - first));
    generate_continuations(engine, group, length, first, [&](double done) {
      report_progress(progress,
                      (static_cast<double>(first) + done * static_cast<double>(group.size())) /
                          static_cast<double>(windows.size()),
                      "training");
    });
  }
  // Tokenizes again, since sampled tokens need not be the canonical tokenization of their text.
  const text::Tokenizer& tokenizer = engine->tokenizer();
  std::vector<text::Words> texts;
  for (const std::vector<Token>& window : windows) {
    text::TextStream stream({}, 0);
    for (const Token token : window) stream.push(tokenizer.is_special(token) ? "" : tokenizer.bytes(token));
    texts.push_back(tokenizer.words(stream.text()));
  }
  return texts;
}

class CorpusWriter {
 public:
  CorpusWriter(const std::vector<Word>& words, const text::Extension& extension, std::vector<Token> prefix,
               bool input_only)
      : words_(words), extension_(extension), prefix_(std::move(prefix)), input_only_(input_only) {}

  // With input-only tokens, a passage ends in base tokens, like a reply. Held-out loss covers only those.
  void add(const Passage& passage, bool holds_out) {
    const std::size_t first = corpus_.tokens.size();
    corpus_.tokens.insert(corpus_.tokens.end(), prefix_.begin(), prefix_.end());
    corpus_.loss_mask.resize(corpus_.tokens.size(), 0);
    const std::size_t prompt_words = input_only_ ? passage.size() * 3 / 4 : passage.size();
    for (std::size_t index = 0; index < passage.size(); ++index) {
      for (const Token token : words_[passage[index]].tokens) {
        if (index < prompt_words) {
          corpus_.tokens.push_back(token);
        } else {
          extension_.append_base_tokens(token, corpus_.tokens);
        }
      }
      corpus_.loss_mask.resize(corpus_.tokens.size(),
                               input_only_ && holds_out && index < prompt_words ? 0 : 1);
    }
    (holds_out ? corpus_.held_out : corpus_.sequences)
        .push_back({first, static_cast<int>(corpus_.tokens.size() - first - 1)});
  }

  Corpus take() {
    corpus_.tokens.shrink_to_fit();
    corpus_.loss_mask.shrink_to_fit();
    return std::move(corpus_);
  }

 private:
  const std::vector<Word>& words_;
  const text::Extension& extension_;
  std::vector<Token> prefix_;
  bool input_only_;
  Corpus corpus_;
};

std::vector<Passage> split_all(WordTable& table, std::span<const text::Words> texts, std::size_t length) {
  std::vector<Passage> passages;
  for (const text::Words& text : texts)
    std::ranges::move(table.split(text, length), std::back_inserter(passages));
  return passages;
}

}  // namespace

VocabularyDataset make_dataset(const std::shared_ptr<runtime::Engine>& engine,
                               std::span<const std::string> texts, const VocabularyOptions& options,
                               int capacity, const Progress& progress) {
  std::vector<text::Words> tokenized;
  std::size_t tokens = 0;
  for (const std::string& text : texts) {
    const std::string name = fmt::format("text {}", tokenized.size() + 1);
    text::require_utf8(text, name);
    with_error_prefix(name, [&] { refuse_rendered_chat(text); });
    tokens += tokenized.emplace_back(engine->tokenizer().words(text)).ids.size();
  }
  const std::vector<Token> prefix = text_prefix(*engine);
  const std::size_t max_length = capacity - std::min<std::size_t>(prefix.size(), capacity - 1);
  WordTable table(*engine);
  const std::vector<Passage> passages =
      split_all(table, std::exchange(tokenized, {}),
                std::min(max_length, std::max(tokens / kMinPassages, kMinPassageTokens)));
  if (passages.size() < 2)
    fail(ErrorCode::kInvalidArgument,
         "there is too little text to learn from and also hold some out. Give some pages.");
  const std::size_t replay_tokens = std::min(tokens / kReplayRatio + 1, kMaxReplayTokens);
  const std::vector<Passage> replay = split_all(
      table, generate_replay(engine, replay_tokens, std::min(kReplayLength, capacity), progress), max_length);

  const auto holds_out = [&](std::size_t index) { return is_held_out(index, passages.size(), tokens); };
  for (std::size_t index = 0; index < passages.size(); ++index)
    table.add_weight(passages[index], holds_out(index) ? 0 : 1);
  for (const Passage& passage : replay)
    table.add_weight(passage, -kReplayPenalty * static_cast<std::int64_t>(tokens / replay_tokens));
  const MergeLimits limits =
      options.tokens > 0 ? MergeLimits{options.tokens, 2} : MergeLimits{kDefaultMaxTokens, kMinPairCount};
  text::Extension extension =
      learn_merges(engine->tokenizer(), engine->graph().vocabulary(), table.words(), limits);
  if (extension.pairs.empty()) {
    fail(
        ErrorCode::kInvalidArgument,
        "no two tokens follow each other {} times in the text, so there is no word to learn. Give more text.",
        limits.min_gain);
  }

  CorpusWriter writer(table.words(), extension, prefix, options.input_only);
  for (std::size_t index = 0; index < passages.size(); ++index) writer.add(passages[index], holds_out(index));
  for (const Passage& passage : replay) writer.add(passage, false);
  Corpus corpus = writer.take();
  return {std::move(extension), std::move(corpus)};
}

BaseSequence to_base_tokens(const Batch& batch, Span span, const text::Extension& extension) {
  BaseSequence base;
  std::vector<Token>& tokens = base.batch.tokens;
  extension.append_base_tokens(batch.tokens[span.first], tokens);
  for (int row = span.first; row < span.first + span.count; ++row) {
    const std::size_t start = tokens.size();
    base.last_rows.push_back(static_cast<int>(start) - 1);
    base.batch.targets.resize(start - 1, kNoToken);
    extension.append_base_tokens(
        row + 1 < span.first + span.count ? batch.tokens[row + 1] : batch.targets[row], tokens);
    if (batch.targets[row] != kNoToken)
      base.batch.targets.insert(base.batch.targets.end(), tokens.begin() + start, tokens.end());
  }
  tokens.pop_back();
  base.batch.spans = {{0, base.batch.rows()}};
  return base;
}

}  // namespace kinglet::train
