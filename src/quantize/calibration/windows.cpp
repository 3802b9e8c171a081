#include "quantize/calibration/windows.h"

#include "base/error.h"
#include "runtime/sequence.h"
#include "train/batch_schedule.h"
#include "train/random.h"
#include "train/text_generation.h"

namespace kinglet::quantize {
namespace {

constexpr std::size_t kGenerationBatch = 32;  // enough to be compute-bound, not memory-bound
constexpr std::size_t kSeedTokens = 6;

Windows seed_prompts(const runtime::Engine& engine, const Windows& built_in, std::size_t count) {
  std::mt19937_64 rng = train::random_stream(0, 1);
  const std::vector<Token> chat = train::chat_prefix(engine);
  Windows windows(count, engine.tokenizer().encode(""));  // the BOS, if there is one
  for (std::size_t index = 0; index < count; ++index) {
    std::vector<Token>& window = windows[index];
    if (index % 4 >= 2 && !chat.empty()) {
      window = chat;
    } else if (index % 2 == 0) {
      window.push_back(static_cast<Token>(rng() % engine.info().vocabulary));
    } else {
      const std::span<const Token> text = built_in[rng() % built_in.size()];
      const std::span<const Token> rest = text.subspan(rng() % text.size());
      std::copy_n(rest.begin(), std::min(rest.size(), kSeedTokens), std::back_inserter(window));
    }
  }
  return windows;
}

}  // namespace

Windows sample_windows(const runtime::Engine& engine, const TrainingData& data, int length,
                       std::size_t tokens) {
  train::Corpus corpus = train::read_corpus(engine, data, length);
  std::mt19937_64 rng = train::random_stream(0, 0);
  train::shuffle(corpus.sequences, rng);
  Windows windows;
  std::size_t sampled = 0;
  for (const train::Corpus::Sequence& sequence : corpus.sequences) {
    if (sampled >= tokens) break;
    const Token* const first = &corpus.tokens[sequence.first];
    sampled += windows.emplace_back(first, first + sequence.count).size();
  }
  return windows;
}

Windows sample_training_windows(train::Corpus corpus, int length, std::size_t tokens) {
  train::BatchSchedule schedule(std::move(corpus), length, 0, 0);
  Windows windows;
  std::size_t sampled = 0;
  for (train::Cursor cursor; cursor.epoch == 0 && sampled < tokens;) {
    const train::Batch batch = schedule.next(cursor);
    for (const train::Span span : batch.spans) {
      const Token* const first = &batch.tokens[span.first];
      sampled += windows.emplace_back(first, first + span.count).size();
    }
  }
  return windows;
}

Windows generate_windows(const std::shared_ptr<runtime::Engine>& engine, const Windows& built_in, int length,
                         std::size_t tokens, const WorkFolder& work, ProgressFn report) {
  Windows windows = seed_prompts(*engine, built_in, (tokens + length - 1) / length);
  for (std::size_t first = 0; first < windows.size(); first += kGenerationBatch) {
    const auto group = std::span(windows).subspan(first, std::min(kGenerationBatch, windows.size() - first));
    const auto make = [&](format::ContainerWriter& out) {
      train::generate_continuations(engine, group, length, first, [&](double done) {
        report((static_cast<double>(first) + done * static_cast<double>(group.size())) /
               static_cast<double>(windows.size()));
      });
      for (std::size_t index = 0; index < group.size(); ++index) out.add(std::to_string(index), group[index]);
    };
    const WorkFile file = work.find_or_make(fmt::format("text-{}-{}", first, group.size()), make);
    for (std::size_t index = 0; index < group.size(); ++index) {
      const std::span<const Token> generated = file.unchecked_array<Token>(std::to_string(index));
      group[index].assign(generated.begin(), generated.end());
    }
  }
  return windows;
}

Windows split_windows(const Windows& windows, int length) {
  Windows parts;
  for (const std::vector<Token>& window : windows) {
    for (std::size_t index = 0; index < window.size(); ++index) {
      if (index == 0 || std::ssize(parts.back()) == length) parts.push_back({window.front()});
      if (index > 0) parts.back().push_back(window[index]);
    }
  }
  return parts;
}

std::vector<train::Batch> batches_of(std::span<const std::vector<Token>> windows, int capacity,
                                     std::size_t tokens) {
  std::vector<train::Batch> batches;
  std::size_t taken = 0;
  for (const std::vector<Token>& window : windows) {
    if (taken >= tokens) break;
    taken += window.size();
    const auto count = static_cast<int>(window.size());
    if (batches.empty() || batches.back().rows() + count > capacity) batches.emplace_back();
    train::Batch& batch = batches.back();
    batch.spans.push_back({batch.rows(), count});
    batch.tokens.insert(batch.tokens.end(), window.begin(), window.end());
  }
  return batches;
}

train::Corpus corpus_of(const Windows& windows) {
  train::Corpus corpus;
  for (const std::vector<Token>& window : windows) {
    corpus.sequences.push_back({corpus.tokens.size(), static_cast<int>(window.size())});
    corpus.tokens.insert(corpus.tokens.end(), window.begin(), window.end());
  }
  // The kinds of prompt cycle, so without a shuffle evenly spaced held-out sequences could be of one kind.
  std::mt19937_64 rng = train::random_stream(0, 2);
  train::shuffle(corpus.sequences, rng);
  corpus.tokens.push_back(0);  // the last token's target
  corpus.loss_mask.resize(corpus.tokens.size(), 1);
  return corpus;
}

}  // namespace kinglet::quantize
