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
constexpr std::size_t kOwnShare = 8;  // the user's text has this many times as many tokens
constexpr std::size_t kMaxOwnTokens = 16'384;
constexpr std::size_t kWriters = 16;
constexpr int kOwnLength = 128;
constexpr std::int64_t kOwnPenalty = 4;  // a pair must be this many times as frequent in the user's text

// Rarer tokens cannot be learned well, and too many are slow to train.
constexpr std::int64_t kMinUses = 6;
constexpr int kUsualMaxTokens = 4096;

using Passage = std::vector<std::size_t>;  // indices into WordTable::words()

class Lexicon {
 public:
  explicit Lexicon(const runtime::Engine& engine) : engine_(engine) {}

  std::vector<Word>& words() { return words_; }

  // Splits text into passages of words. No new token spans a space, even if the pre-tokenizer's words do.
  std::vector<Passage> cut(const text::Words& text, std::size_t length) {
    engine_.check_tokens(text.ids);
    const auto starts_word = [&](std::size_t at) {
      return !text.goes_on[at] || engine_.tokenizer().bytes(text.ids[at]).find_first_of(" \t\r\n") == 0 ||
             engine_.tokenizer().bytes(text.ids[at - 1]).ends_with('\n');
    };
    std::vector<Passage> passages;
    std::size_t room = 0;
    for (std::size_t first = 0, end = 0; first < text.ids.size(); first = end) {
      const std::size_t limit = std::min(first + std::min(kMaxWordTokens, length), text.ids.size());
      for (end = first + 1; end < limit && !starts_word(end);) ++end;
      if (end - first > room) {
        passages.emplace_back();
        room = length;
      }
      room -= end - first;
      const auto [entry, is_new] =
          numbers_.try_emplace({&text.ids[first], &text.ids[first] + (end - first)}, words_.size());
      if (is_new) words_.push_back({entry->first});
      passages.back().push_back(entry->second);
    }
    return passages;
  }

  void weigh(const Passage& passage, std::int64_t weight) {
    for (const std::size_t word : passage) words_[word].weight += weight;
  }

 private:
  const runtime::Engine& engine_;
  std::vector<Word> words_;
  std::map<std::vector<Token>, std::size_t> numbers_;
};

// The BOS, if any, and a newline, so that every token of a passage is a target in either tokenization.
std::vector<Token> opening_of(const runtime::Engine& engine) {
  std::vector<Token> tokens = engine.tokenizer().encode("\n");
  while (tokens.size() > 1 && engine.is_end(tokens.back())) tokens.pop_back();
  return tokens.empty() ? std::vector<Token>{0} : tokens;
}

std::vector<text::Words> own_writing(const std::shared_ptr<runtime::Engine>& engine, std::size_t tokens,
                                     int length, const Progress& progress) {
  std::mt19937_64 random = random_stream(0, 0);
  std::vector<std::vector<Token>> windows((tokens + length - 1) / length, opening_of(*engine));
  for (std::vector<Token>& window : windows)
    window.push_back(static_cast<Token>(random() % engine->info().vocabulary));
  for (std::size_t first = 0; first < windows.size(); first += kWriters) {
    const auto some = std::span(windows).subspan(first, std::min(kWriters, windows.size() - first));
    write_on(engine, some, length, first, [&](double done) {
      report(progress,
             (static_cast<double>(first) + done * static_cast<double>(some.size())) /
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
  CorpusWriter(const std::vector<Word>& words, const text::Extension& extension, std::vector<Token> opening,
               bool input_only)
      : words_(words), extension_(extension), opening_(std::move(opening)), input_only_(input_only) {}

  // With input-only tokens, a passage ends in base tokens, like a reply. Held-out loss covers only those.
  void add(const Passage& passage, bool holds_out) {
    const std::size_t first = corpus_.tokens.size();
    corpus_.tokens.insert(corpus_.tokens.end(), opening_.begin(), opening_.end());
    corpus_.is_learnt.resize(corpus_.tokens.size(), 0);
    const std::size_t read = input_only_ ? passage.size() * 3 / 4 : passage.size();
    for (std::size_t place = 0; place < passage.size(); ++place) {
      for (const Token token : words_[passage[place]].tokens) {
        if (place < read) {
          corpus_.tokens.push_back(token);
        } else {
          extension_.measurement(token, corpus_.tokens);
        }
      }
      corpus_.is_learnt.resize(corpus_.tokens.size(), input_only_ && holds_out && place < read ? 0 : 1);
    }
    (holds_out ? corpus_.held_out : corpus_.sequences)
        .push_back({first, static_cast<int>(corpus_.tokens.size() - first - 1)});
  }

  Corpus take() {
    corpus_.tokens.shrink_to_fit();
    corpus_.is_learnt.shrink_to_fit();
    return std::move(corpus_);
  }

 private:
  const std::vector<Word>& words_;
  const text::Extension& extension_;
  std::vector<Token> opening_;
  bool input_only_;
  Corpus corpus_;
};

std::vector<Passage> cut_all(Lexicon& lexicon, std::span<const text::Words> texts, std::size_t length) {
  std::vector<Passage> passages;
  for (const text::Words& text : texts)
    std::ranges::move(lexicon.cut(text, length), std::back_inserter(passages));
  return passages;
}

}  // namespace

VocabularyDataset make_dataset(const std::shared_ptr<runtime::Engine>& engine,
                               std::span<const std::string> texts, const VocabularyOptions& options,
                               int capacity, const Progress& progress) {
  std::vector<text::Words> spelt;
  std::size_t tokens = 0;
  for (const std::string& text : texts) {
    const std::string name = fmt::format("text {}", spelt.size() + 1);
    text::require_utf8(text, name);
    about(name, [&] { refuse_rendered_chat(text); });
    tokens += spelt.emplace_back(engine->tokenizer().words(text)).ids.size();
  }
  const std::vector<Token> opening = opening_of(*engine);
  const std::size_t room = capacity - std::min<std::size_t>(opening.size(), capacity - 1);
  Lexicon lexicon(*engine);
  const std::vector<Passage> passages = cut_all(
      lexicon, std::exchange(spelt, {}), std::min(room, std::max(tokens / kMinPassages, kMinPassageTokens)));
  if (passages.size() < 2)
    fail(ErrorCode::kInvalidArgument,
         "there is too little text to learn from and also hold some out. Give some pages.");
  const std::size_t own_tokens = std::min(tokens / kOwnShare + 1, kMaxOwnTokens);
  const std::vector<Passage> own =
      cut_all(lexicon, own_writing(engine, own_tokens, std::min(kOwnLength, capacity), progress), room);

  const auto holds_out = [&](std::size_t index) { return is_held_out(index, passages.size(), tokens); };
  for (std::size_t index = 0; index < passages.size(); ++index)
    lexicon.weigh(passages[index], holds_out(index) ? 0 : 1);
  for (const Passage& passage : own)
    lexicon.weigh(passage, -kOwnPenalty * static_cast<std::int64_t>(tokens / own_tokens));
  const MergeLimits limits =
      options.tokens > 0 ? MergeLimits{options.tokens, 2} : MergeLimits{kUsualMaxTokens, kMinUses};
  text::Extension extension =
      learn_merges(engine->tokenizer(), engine->graph().vocabulary(), lexicon.words(), limits);
  if (extension.pairs.empty()) {
    fail(
        ErrorCode::kInvalidArgument,
        "no two tokens follow each other {} times in the text, so there is no word to learn. Give more text.",
        limits.min_gain);
  }

  CorpusWriter writer(lexicon.words(), extension, opening, options.input_only);
  for (std::size_t index = 0; index < passages.size(); ++index) writer.add(passages[index], holds_out(index));
  for (const Passage& passage : own) writer.add(passage, false);
  Corpus corpus = writer.take();
  return {std::move(extension), std::move(corpus)};
}

Respelt respell(const Batch& batch, Span span, const text::Extension& extension) {
  Respelt old;
  std::vector<Token>& tokens = old.batch.tokens;
  extension.measurement(batch.tokens[span.first], tokens);
  for (int row = span.first; row < span.first + span.count; ++row) {
    const std::size_t start = tokens.size();
    old.last_rows.push_back(static_cast<int>(start) - 1);
    old.batch.targets.resize(start - 1, kNoToken);
    extension.measurement(row + 1 < span.first + span.count ? batch.tokens[row + 1] : batch.targets[row],
                          tokens);
    if (batch.targets[row] != kNoToken)
      old.batch.targets.insert(old.batch.targets.end(), tokens.begin() + start, tokens.end());
  }
  tokens.pop_back();
  old.batch.spans = {{0, old.batch.rows()}};
  return old;
}

}  // namespace kinglet::train
