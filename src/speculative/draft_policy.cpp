#include "speculative/draft_policy.h"

#include <algorithm>
#include <cmath>

namespace kinglet::speculative {
namespace {

constexpr double kMinLearningRate = 0.05;
constexpr double kAcceptanceRate = 0.1;
constexpr double kDecay = 0.95;
constexpr double kProbingShare = 0.01;  // of the time
constexpr double kMinPrefixProbability = 0.02;
// A draft token is worth more than its own probability, since it makes the next one possible.
constexpr double kLookaheadBonus = 1.25;
constexpr double kSureLookup = 0.85;  // above this, no drafter could add enough to prompt lookup

double log_odds_of(float confidence) {
  const double probability = std::isnan(confidence) ? 0.5 : std::clamp<double>(confidence, 0.01, 0.99);
  return std::log(probability / (1 - probability));
}

}  // namespace

double DraftPolicy::Calibration::probability(double log_odds) const {
  return 1 / (1 + std::exp(-slope * log_odds - intercept));
}

void DraftPolicy::Calibration::update(double log_odds, bool accepted) {
  const double error = (accepted ? 1 : 0) - probability(log_odds);
  intercept = std::clamp(intercept + rate * error, -6.0, 6.0);
  slope = std::clamp(slope + rate / 4 * error * log_odds, 0.0, 2.0);
  rate = std::max(0.98 * rate, kMinLearningRate);
}

void DraftPolicy::begin(const CostByDraftTokens& costs) {
  costs_ = costs;
  count_ = 0;
  prefix_probability_ = 1;
  spent_ = 0;
  drafter_done_ = false;
}

DraftPolicy::Proposal DraftPolicy::proposal_of(const Guess& draft, Source source) const {
  const double log_odds = log_odds_of(draft.confidence);
  return {draft.token, source, log_odds, calibrations_[source].probability(log_odds)};
}

// The median, since a drafter's first answer may include prefilling a whole prompt.
double DraftPolicy::drafter_cost() const {
  auto costs = drafter_costs_;
  std::ranges::sort(costs);
  return costs[costs.size() / 2];
}

double& DraftPolicy::expected_acceptance() {
  return expected_acceptance_[count_ == 0
                                  ? 0
                                  : 1 + std::min(static_cast<int>(round_[count_ - 1].probability * 4), 3)];
}

bool DraftPolicy::should_ask_drafter(double lookup_probability) {
  if (drafter_done_ || lookup_probability >= kSureLookup) return false;
  const double cost = drafter_cost() + costs_[count_ + 1] - costs_[count_];
  if (kLookaheadBonus * prefix_probability_ * std::max(expected_acceptance(), lookup_probability) >
      std::max(tokens_ / time_, 1.0) * cost)
    return true;
  return count_ == 0 && probe_budget_ > drafter_cost();
}

std::optional<DraftPolicy::Proposal> DraftPolicy::ask_drafter(const Sources& sources,
                                                              const std::optional<Proposal>& from_lookup) {
  const Answer answer = sources.drafter();
  if (plain_seconds_ > 0) {
    const double cost = answer.seconds / plain_seconds_;
    drafter_costs_[next_cost_] = cost;
    next_cost_ = (next_cost_ + 1) % static_cast<int>(drafter_costs_.size());
    spent_ += drafter_cost();
    probe_budget_ = std::min(probe_budget_ - (probe_budget_ > 0 ? cost : 0), 0.0);
  }
  std::optional<Proposal> best = from_lookup;
  if (answer.draft) {
    Proposal from_drafter = proposal_of(*answer.draft, kDrafter);
    if (from_lookup && !sources.drafter_has_lookup && from_lookup->token == from_drafter.token) {
      const double either = 1 - (1 - from_drafter.probability) * (1 - from_lookup->probability);
      from_drafter = proposal_of({from_drafter.token, static_cast<float>(either)}, kBoth);
    }
    if (!from_lookup || sources.drafter_has_lookup || from_drafter.source == kBoth ||
        from_drafter.probability >= from_lookup->probability)
      best = from_drafter;
  }
  drafter_done_ = !answer.draft;
  expected_acceptance() += kAcceptanceRate * ((answer.draft ? best->probability : 0) - expected_acceptance());
  return best;
}

std::optional<Token> DraftPolicy::next(const Sources& sources) {
  if (count_ == kMaxDraftTokens || prefix_probability_ < kMinPrefixProbability) return std::nullopt;
  std::optional<Proposal> best;
  if (const std::optional<Guess> from_lookup = sources.lookup ? sources.lookup() : std::nullopt)
    best = proposal_of(*from_lookup, kLookup);
  if (sources.drafter && should_ask_drafter(best ? best->probability : 0)) {
    best = ask_drafter(sources, best);
  } else if (sources.drafter_has_lookup) {
    drafter_done_ = true;  // each of its draft tokens needs the state of its previous one
  }
  if (!best) return std::nullopt;
  round_[count_++] = *best;
  prefix_probability_ *= best->probability;
  return best->token;
}

int DraftPolicy::tokens_to_verify(int max_count) const {
  const double rate = std::max(tokens_ / time_, 1.0);
  int best = 0;
  double best_gain = 0;
  double prefix_probability = 1;
  double tokens = 0;
  for (int count = 1; count <= std::min(count_, max_count); ++count) {
    prefix_probability *= round_[count - 1].probability;
    tokens += prefix_probability;
    const double gain = tokens - rate * (costs_[count] - 1);
    if (gain > best_gain) std::tie(best, best_gain) = std::pair(count, gain);
  }
  return best;
}

// The first unverified draft token is a free training example too, if the pass produced its position.
void DraftPolicy::end(int verified, std::span<const Token> chosen, double plain_seconds) {
  for (int index = 0; index < std::min(count_, static_cast<int>(chosen.size())); ++index) {
    const Proposal& proposal = round_[index];
    calibrations_[proposal.source].update(proposal.log_odds, proposal.token == chosen[index]);
  }
  tokens_ = kDecay * tokens_ + static_cast<double>(chosen.size());
  time_ = kDecay * time_ + costs_[verified] + spent_;
  probe_budget_ += kProbingShare;
  plain_seconds_ = plain_seconds;
  round_ = {};  // the app may delete these tokens
}

}  // namespace kinglet::speculative
