// A needle-in-a-haystack test with many needles. It shows KV cache losses that perplexity hides.
//
// Each window of the text gets sentences such as "The code for the garage is 4821.", spread over its first
// half, and ends by restating them in another order. A fact is recalled if the model's likeliest tokens spell
// its whole code.
#pragma once

#include <string_view>

#include "kinglet/model.h"

namespace kinglet::eval {

struct RecallOptions {
  static constexpr int kMaxFacts = 40;

  int context = 2048;  // tokens in a window, with the facts and questions
  int windows = 10;    // at most
  int facts = 12;      // in each
  SessionOptions session{};
  Progress progress{};
};

struct Recall {
  int facts = 0;
  int recalled = 0;
  double nats_per_fact = 0;  // a code's negative log-likelihood: about 9 at random
  int windows = 0;
  std::uint64_t cache_bytes = 0;  // the peak, measured at each window's end
};

Recall measure_recall(const Model& model, std::string_view text, const RecallOptions& options);

}  // namespace kinglet::eval
