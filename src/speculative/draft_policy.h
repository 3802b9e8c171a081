// Decides, for one session, whose guess to take, when to stop guessing, and how many guesses to check. Time
// is counted in plain passes. A guess is worth making if the tokens that it is expected to bring are more
// than the session would get from its time otherwise.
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
    std::optional<Guess> guess;
    double seconds = 0;
  };

  // Each may be empty. They guess the token after the round's guesses so far.
  struct Sources {
    FunctionRef<std::optional<Guess>()> lookup{};
    FunctionRef<Answer()> drafter{};
    bool drafter_looks_up = false;  // so it need not be told what lookup thinks
  };

  void begin(const CostByDraftTokens& costs);
  // The round's next guess, or none if there should be no more.
  std::optional<Token> next(const Sources& sources);
  // How many of the round's guesses the pass should check: at most `most`.
  int worth_checking(int most) const;
  // `chosen` are the tokens that the pass gave, and `plain_seconds` is a pass's time with no guess. If that
  // is 0, drafters count as free.
  void end(int checked, std::span<const Token> chosen, double plain_seconds);

 private:
  enum Source : int { kLookup, kDrafter, kBoth, kSources };

  // Turns a source's confidence into a chance, by a logistic regression that learns from each outcome.
  struct Calibration {
    double chance(double log_odds) const;
    void learn(double log_odds, bool was_right);

    double slope = 1;
    double shift = 0;
    double rate = 0.25;  // of learning
  };

  struct Proposal {
    Token token = 0;
    Source source = kLookup;
    double log_odds = 0;
    double chance = 0;
  };

  Proposal proposal_of(const Guess& guess, Source source) const;
  double drafter_cost() const;
  double& outlook();
  bool should_ask_drafter(double chance_without);
  std::optional<Proposal> ask_drafter(const Sources& sources, const std::optional<Proposal>& found);

  std::array<Calibration, kSources> calibrations_;
  // The mean chance of the drafter's next guess: a round's first, and then by the chance of the one before.
  std::array<double, 5> outlooks_ = {0.6, 0.5, 0.5, 0.6, 0.75};
  std::array<double, 5> drafter_costs_{};  // of its last few answers
  int answers_ = 0;
  double plain_seconds_ = 0;
  double savings_ = 0;  // time for asking a drafter that has not been paying, to see if it now does
  double tokens_ = 8;   // these two fade; their ratio is the speed-up
  double time_ = 8;

  CostByDraftTokens costs_{};
  std::array<Proposal, kMaxDraftTokens> round_;
  int count_ = 0;
  double reach_ = 1;  // the chance that all of the round's guesses are right
  double spent_ = 0;  // on the drafter, in this round
  bool drafter_is_out_ = false;
};

}  // namespace kinglet::speculative
