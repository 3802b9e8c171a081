// Measures the wall-clock speedup of speculative decoding. Each prompt is answered with every draft and with
// none, interleaved a few tokens at a time, so that a machine whose speed drifts slows them all alike.
#pragma once

#include <string>
#include <vector>

#include "kinglet/model.h"
#include "kinglet/reply.h"

namespace kinglet::eval {

// Sums over replies. A reply's first token comes from the prefill, and is left out.
struct Speculation {
  int replies = 0;
  int identical = 0;  // to the plain reply
  int tokens = 0;
  int drafted = 0;
  int accepted = 0;
  double seconds = 0;  // including the draft's time in prefill
  int plain_tokens = 0;
  double plain_seconds = 0;

  Speculation& operator+=(const Speculation& other);
  double acceptance() const { return drafted > 0 ? static_cast<double>(accepted) / drafted : 0; }
  double tokens_per_pass() const {
    return tokens > 0 ? static_cast<double>(tokens) / (tokens - accepted) : 1;
  }
  double tokens_per_s() const { return tokens > 0 ? tokens / seconds : 0; }
  double plain_tokens_per_s() const { return plain_tokens > 0 ? plain_tokens / plain_seconds : 0; }
  double speedup() const {
    return tokens > 0 && plain_tokens > 0 ? tokens_per_s() / plain_tokens_per_s() : 1;
  }
};

struct SpeculationOptions {
  SessionOptions session{};  // its own draft is ignored
  ReplyOptions reply{};
  std::vector<DraftOptions> drafts{};
  Progress progress{};
};

// One result for each draft. Each session is new, so its draft policy has learned nothing yet.
std::vector<Speculation> measure_speculation(const Model& model, const std::vector<Message>& prompt,
                                             const SpeculationOptions& options);

}  // namespace kinglet::eval
