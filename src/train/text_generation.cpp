#include "train/text_generation.h"

#include <deque>

#include "runtime/sampling/sampler.h"
#include "runtime/scheduler.h"

namespace kinglet::train {

std::size_t count_tokens(std::span<const std::vector<Token>> windows) {
  std::size_t tokens = 0;
  for (const std::vector<Token>& window : windows) tokens += window.size();
  return tokens;
}

void generate_continuations(const std::shared_ptr<runtime::Engine>& engine,
                            std::span<std::vector<Token>> windows, int length, std::uint64_t seed,
                            FunctionRef<void(double)> report) {
  std::deque<runtime::Sequence> sequences;
  for (std::vector<Token>& window : windows) {
    window.resize(std::min<std::size_t>(window.size(), length / 2));
    // The default KV cache has 8 bits. In floats, these caches would be several times a small model's size.
    sequences.emplace_back(engine, SessionOptions{.context = length < cache::kMinContext ? 0 : length})
        .queue(window);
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
