// What drafts gain, by the clock. Each prompt is answered with every draft and with none, in turns of a few
// tokens, so that a machine whose speed drifts slows them all alike.
#pragma once

#include <string>
#include <vector>

#include "kinglet/model.h"
#include "kinglet/reply.h"

namespace kinglet::eval {

// Sums over replies. A reply's first token comes with its prompt, and is left out.
struct Speculation {
  int replies = 0;
  int identical = 0;  // to the plain reply
  int tokens = 0;
  int guessed = 0;
  int accepted = 0;
  double seconds = 0;  // with all that the draft spent on the prompt
  int plain_tokens = 0;
  double plain_seconds = 0;

  Speculation& operator+=(const Speculation& other);
  double acceptance() const { return guessed > 0 ? static_cast<double>(accepted) / guessed : 0; }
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

// One for each of the drafts. Each session is new, and so has learnt nothing about its drafter.
std::vector<Speculation> measure_speculation(const Model& model, const std::vector<Message>& prompt,
                                             const SpeculationOptions& options);

}  // namespace kinglet::eval
