// Helpers for the packing and distillation tests: sample text, and the KL from a reference model on it.
#pragma once

#include "base/file.h"
#include "support/models.h"
#include "tools/eval/perplexity.h"

namespace kinglet::testing {

// Random text that differs for each seed, but always has the same distribution.
inline std::string sample_text(int count, unsigned seed) {
  constexpr std::array kWords = {"the ", "wren ",   "sings ", "and ",    "an ",
                                 "owl ", "sleeps ", "at ",    "dawn.\n", "7 "};
  std::string text;
  for (const Token draw : random_tokens(count, seed)) text += kWords.at(draw % kWords.size());
  return text;
}

inline double kl_on_sample(const Model& model, const Model& reference) {
  return eval::measure_perplexity(model, &reference, sample_text(1500, 99), {.context = 64, .windows = 30})
      .comparison->kl;
}

inline std::string packed_bytes(const ModelCopy& copy, const PackOptions& options) {
  unwrap(copy.pack(options));
  return read_file(copy.output(), 10'000'000);
}

}  // namespace kinglet::testing
