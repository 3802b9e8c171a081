// One session's speculative decoding policy: which source to draft from, when to stop, and how many draft
// tokens to verify. Time is counted in plain (one-row) passes. A draft token is worthwhile if it is expected
// to yield more tokens than the session would otherwise get in the same time.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "base/function_ref.h"
#include "kinglet/draft.h"
#include "speculative/pass_costs.h"

namespace kinglet::speculative {

class DraftPolicy {
 public:
  using Guess = Drafter::Guess;

  // A drafter's answer, and the seconds that it took.
  struct Answer {
    std::optional<Guess> draft;
    double seconds = 0;
  };

  // Each may be empty. They propose the token that follows the round's draft so far.
  struct Sources {
    FunctionRef<std::optional<Guess>()> lookup{};
    FunctionRef<Answer()> drafter{};
    bool drafter_has_lookup = false;  // if so, its answer is not combined with prompt lookup's
  };

  void begin(const CostByDraftTokens& costs);
  // The round's next draft token, or none if drafting should stop.
  std::optional<Token> next(const Sources& sources);
  // How many of the round's draft tokens the pass should verify: at most `max_count`.
  int tokens_to_verify(int max_count) const;
  // `chosen` are the tokens that the pass produced, and `plain_seconds` is the time of a pass with no draft.
  // If that is 0, drafters count as free.
  void end(int verified, std::span<const Token> chosen, double plain_seconds);

 private:
  enum Source : int { kLookup, kDrafter, kBoth, kSources };

  // Online Platt scaling: a logistic regression from a source's confidence to an acceptance probability.
  struct Calibration {
    double probability(double log_odds) const;
    void update(double log_odds, bool accepted);

    double slope = 1;
    double intercept = 0;
    double rate = 0.25;  // the learning rate
  };

  struct Proposal {
    Token token = 0;
    Source source = kLookup;
    double log_odds = 0;
    double probability = 0;
  };

  Proposal proposal_of(const Guess& draft, Source source) const;
  double drafter_cost() const;
  double& expected_acceptance();
  bool should_ask_drafter(double lookup_probability);
  std::optional<Proposal> ask_drafter(const Sources& sources, const std::optional<Proposal>& from_lookup);

  std::array<Calibration, kSources> calibrations_;
  // The mean acceptance probability of the drafter's next token: [0] for a round's first, and the rest by the
  // previous token's probability, in quarters.
  std::array<double, 5> expected_acceptance_ = {0.6, 0.5, 0.5, 0.6, 0.75};
  std::array<double, 5> drafter_costs_{};  // of its last few answers
  int next_cost_ = 0;
  double plain_seconds_ = 0;
  double probe_budget_ = 0;  // time for retrying a drafter that has not been paying off
  double tokens_ = 8;        // these two decay; their ratio is the speedup
  double time_ = 8;

  CostByDraftTokens costs_{};
  std::array<Proposal, kMaxDraftTokens> round_;
  int count_ = 0;
  double prefix_probability_ = 1;  // the probability that all of the round's draft tokens are accepted
  double spent_ = 0;               // time spent on the drafter in this round
  bool drafter_done_ = false;
};

}  // namespace kinglet::speculative
