#include "train/text_generation.h"

#include <deque>

#include "base/error.h"
#include "runtime/open_adapter.h"
#include "runtime/sampling/sampler.h"
#include "runtime/scheduler.h"
#include "runtime/transcript.h"

namespace kinglet::train {
namespace {

// The default KV cache has 8 bits. In floats, these caches would be several times a small model's size.
SessionOptions session_options(int length, std::span<const ScaledAdapter> adapters) {
  const int virtual_tokens = runtime::virtual_tokens_of(adapters);
  return {
      .context = virtual_tokens == 0 && length < cache::kMinContext ? 0 : length + virtual_tokens,
      .cache_policy = virtual_tokens > 0 ? CachePolicy::full() : nullptr,  // the others pin only a few tokens
      .adapters = {adapters.begin(), adapters.end()}};
}

}  // namespace

std::vector<Token> text_prefix(const runtime::Engine& engine) {
  std::vector<Token> tokens = engine.tokenizer().encode("\n");
  while (tokens.size() > 1 && engine.is_end(tokens.back())) tokens.pop_back();
  return tokens.empty() ? std::vector<Token>{0} : tokens;
}

std::vector<Token> chat_prefix(const runtime::Engine& engine) {
  const auto prefix = if_succeeds([&] {
    const runtime::Transcript transcript(engine);
    const auto encode_user_turn = [&](const char* text) {
      return transcript
          .encode(0, std::array{Message{"user", text}}, runtime::Transcript::Ending::kGenerationPrompt)
          .ids;
    };
    std::vector<Token> tokens = encode_user_turn("a");
    tokens.resize(runtime::shared_prefix(tokens, encode_user_turn("Z")));
    return tokens;
  });
  return prefix.value_or(std::vector<Token>());
}

std::size_t count_tokens(std::span<const std::vector<Token>> windows) {
  std::size_t tokens = 0;
  for (const std::vector<Token>& window : windows) tokens += window.size();
  return tokens;
}

std::uint64_t generation_bytes(const std::shared_ptr<runtime::Engine>& engine, int windows, int length,
                               std::span<const ScaledAdapter> adapters) {
  const std::uint64_t logits_bytes = engine->info().vocabulary * sizeof(float);
  return runtime::Sequence(engine, session_options(length, adapters)).shape().min_bytes +
         windows * logits_bytes + runtime::Sampler::Scratch::bytes(engine->info().vocabulary);
}

void generate_continuations(const std::shared_ptr<runtime::Engine>& engine,
                            std::span<std::vector<Token>> windows, int length, std::uint64_t seed,
                            FunctionRef<void(double)> report, std::span<const ScaledAdapter> adapters) {
  std::deque<runtime::Sequence> sequences;
  for (std::vector<Token>& window : windows) {
    window.resize(std::min<std::size_t>(window.size(), length / 2));
    sequences.emplace_back(engine, session_options(length, adapters)).queue(window);
  }
  runtime::Sampler sampler(engine->cpu_path(), engine->info().vocabulary,
                           {.temperature = 1, .top_k = 0, .top_p = 1, .seed = seed});
  const auto unfinished = [&](std::size_t index) {
    return std::ssize(windows[index]) < length ? &sequences[index] : nullptr;
  };
  for (const std::size_t total = windows.size() * length; count_tokens(windows) < total;) {
    runtime::Scheduler::step(sequences.size(), unfinished);
    for (std::size_t index = 0; index < sequences.size(); ++index) {
      runtime::Sequence* const sequence = unfinished(index);
      if (sequence == nullptr || sequence->pending() > 0) continue;
      sequence->queue({&windows[index].emplace_back(sampler.sample(sequence->logits(), {})), 1});
    }
    report(static_cast<double>(count_tokens(windows)) / static_cast<double>(total));
  }
}

}  // namespace kinglet::train
