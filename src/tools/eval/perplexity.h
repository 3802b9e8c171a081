// A model's perplexity on a text, and its KL divergence from a reference model.
//
// The text is cut into windows from its start. Each runs from an empty KV cache, and only its second half is
// scored, so that every prediction has some context. llama.cpp's perplexity tool scores the same positions.
#pragma once

#include <optional>
#include <string_view>

#include "kinglet/model.h"

namespace kinglet::eval {

struct PerplexityOptions {
  int context = 512;
  int windows = 8;           // at most
  SessionOptions session{};  // with a context of 0, as long as needed
  Progress progress{};
};

struct Comparison {
  double reference_perplexity = 0;
  double kl = 0;    // the mean of KL(reference || model), in nats
  double top1 = 0;  // the share of positions where both have the same top token
};

struct Perplexity {
  double perplexity = 0;
  double bits_per_byte = 0;
  int windows = 0;
  int scored_tokens = 0;
  std::uint64_t cache_bytes = 0;       // the peak
  bool compressed_throughout = false;  // the cache had filled before the first scored token
  std::optional<Comparison> comparison;
};

// The reference, if there is one, runs with a full cache.
Perplexity measure_perplexity(const Model& model, const Model* reference, std::string_view text,
                              const PerplexityOptions& options);

struct Passage {
  std::vector<Token> tokens;
  std::vector<std::uint8_t> is_scored;  // by token: never the first, and at least one
};

// The same for passages that say which of their tokens count, such as the replies of chats. They are no
// longer than the options' context, and all are scored.
Perplexity measure_perplexity(const Model& model, const Model* reference, std::span<const Passage> passages,
                              const PerplexityOptions& options);

}  // namespace kinglet::eval
