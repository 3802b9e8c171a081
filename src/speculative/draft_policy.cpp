#include "speculative/draft_policy.h"

#include <algorithm>
#include <cmath>

namespace kinglet::speculative {
namespace {

constexpr double kLastLearningRate = 0.05;
constexpr double kOutlookRate = 0.1;
constexpr double kFading = 0.95;
constexpr double kProbingShare = 0.01;  // of the time
constexpr double kMinReach = 0.02;
// A draft token is worth more than its own probability, since it makes the next one possible.
constexpr double kHope = 1.25;
constexpr double kSureLookup = 0.85;  // above this, no drafter could add enough to prompt lookup

double log_odds_of(float confidence) {
  const double chance = std::isnan(confidence) ? 0.5 : std::clamp<double>(confidence, 0.01, 0.99);
  return std::log(chance / (1 - chance));
}

}  // namespace

double DraftPolicy::Calibration::chance(double log_odds) const {
  return 1 / (1 + std::exp(-slope * log_odds - shift));
}

void DraftPolicy::Calibration::learn(double log_odds, bool was_right) {
  const double error = (was_right ? 1 : 0) - chance(log_odds);
  shift = std::clamp(shift + rate * error, -6.0, 6.0);
  slope = std::clamp(slope + rate / 4 * error * log_odds, 0.0, 2.0);
  rate = std::max(0.98 * rate, kLastLearningRate);
}

void DraftPolicy::begin(const CostByDraftTokens& costs) {
  costs_ = costs;
  count_ = 0;
  reach_ = 1;
  spent_ = 0;
  drafter_is_out_ = false;
}

DraftPolicy::Proposal DraftPolicy::proposal_of(const Guess& guess, Source source) const {
  const double log_odds = log_odds_of(guess.confidence);
  return {guess.token, source, log_odds, calibrations_[source].chance(log_odds)};
}

// The median, since a drafter's first answer may include prefilling a whole prompt.
double DraftPolicy::drafter_cost() const {
  auto costs = drafter_costs_;
  std::ranges::sort(costs);
  return costs[costs.size() / 2];
}

double& DraftPolicy::outlook() {
  return outlooks_[count_ == 0 ? 0 : 1 + std::min(static_cast<int>(round_[count_ - 1].chance * 4), 3)];
}

bool DraftPolicy::should_ask_drafter(double chance_without) {
  if (drafter_is_out_ || chance_without >= kSureLookup) return false;
  const double cost = drafter_cost() + costs_[count_ + 1] - costs_[count_];
  if (kHope * reach_ * std::max(outlook(), chance_without) > std::max(tokens_ / time_, 1.0) * cost)
    return true;
  return count_ == 0 && savings_ > drafter_cost();
}

std::optional<DraftPolicy::Proposal> DraftPolicy::ask_drafter(const Sources& sources,
                                                              const std::optional<Proposal>& found) {
  const Answer answer = sources.drafter();
  if (plain_seconds_ > 0) {
    const double cost = answer.seconds / plain_seconds_;
    drafter_costs_[answers_] = cost;
    answers_ = (answers_ + 1) % static_cast<int>(drafter_costs_.size());
    spent_ += drafter_cost();
    savings_ = std::min(savings_ - (savings_ > 0 ? cost : 0), 0.0);
  }
  std::optional<Proposal> best = found;
  if (answer.guess) {
    Proposal own = proposal_of(*answer.guess, kDrafter);
    if (found && !sources.drafter_looks_up && found->token == own.token) {
      const double either = 1 - (1 - own.chance) * (1 - found->chance);
      own = proposal_of({own.token, static_cast<float>(either)}, kBoth);
    }
    if (!found || sources.drafter_looks_up || own.source == kBoth || own.chance >= found->chance) best = own;
  }
  drafter_is_out_ = !answer.guess;
  outlook() += kOutlookRate * ((answer.guess ? best->chance : 0) - outlook());
  return best;
}

std::optional<Token> DraftPolicy::next(const Sources& sources) {
  if (count_ == kMaxDraftTokens || reach_ < kMinReach) return std::nullopt;
  std::optional<Proposal> best;
  if (const std::optional<Guess> found = sources.lookup ? sources.lookup() : std::nullopt)
    best = proposal_of(*found, kLookup);
  if (sources.drafter && should_ask_drafter(best ? best->chance : 0)) {
    best = ask_drafter(sources, best);
  } else if (sources.drafter_looks_up) {
    drafter_is_out_ = true;  // each of its draft tokens needs the state of its previous one
  }
  if (!best) return std::nullopt;
  round_[count_++] = *best;
  reach_ *= best->chance;
  return best->token;
}

int DraftPolicy::worth_checking(int most) const {
  const double rate = std::max(tokens_ / time_, 1.0);
  int best = 0;
  double best_gain = 0;
  double reach = 1;
  double tokens = 0;
  for (int count = 1; count <= std::min(count_, most); ++count) {
    reach *= round_[count - 1].chance;
    tokens += reach;
    const double gain = tokens - rate * (costs_[count] - 1);
    if (gain > best_gain) std::tie(best, best_gain) = std::pair(count, gain);
  }
  return best;
}

// The first unverified draft token is a free training example too, if the pass produced its position.
void DraftPolicy::end(int checked, std::span<const Token> chosen, double plain_seconds) {
  for (int index = 0; index < std::min(count_, static_cast<int>(chosen.size())); ++index) {
    const Proposal& proposal = round_[index];
    calibrations_[proposal.source].learn(proposal.log_odds, proposal.token == chosen[index]);
  }
  tokens_ = kFading * tokens_ + static_cast<double>(chosen.size());
  time_ = kFading * time_ + costs_[checked] + spent_;
  savings_ += kProbingShare;
  plain_seconds_ = plain_seconds;
  round_ = {};  // the app may delete these tokens
}

}  // namespace kinglet::speculative
