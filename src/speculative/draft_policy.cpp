#include "speculative/draft_policy.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/small_sort.h"

namespace kinglet::speculative {
namespace {

constexpr double kGainRate = 0.1;
constexpr double kDecay = 0.95;
constexpr double kProbingShare = 0.01;  // of the time
constexpr float kMinPathProbability = 0.02F;
// A draft token is worth more than its own probability, since it makes the next one possible.
constexpr double kLookaheadBonus = 1.25;

float log_odds_of(float confidence) {
  const float probability = std::clamp(confidence, 0.002F, 0.99F);
  return std::log(probability / (1 - probability));
}

}  // namespace

float DraftPolicy::Calibration::probability(float log_odds) const {
  return 1 / (1 + std::exp(-slope * log_odds - intercept));
}

void DraftPolicy::Calibration::update(float log_odds, bool accepted) {
  const float error = (accepted ? 1.0F : 0.0F) - probability(log_odds);
  intercept = std::clamp(intercept + rate * error, -6.0F, 6.0F);
  slope = std::clamp(slope + rate / 4 * error * log_odds, 0.0F, 2.0F);
  rate = std::max(0.98F * rate, min_rate);
}

void DraftPolicy::begin(const CostModel& costs, int replies) {
  costs_ = costs;
  replies_ = replies;
  nodes_[0] = {};
  size_ = 1;
  proposal_count_ = 0;
  spent_ = 0;
}

void DraftPolicy::end() {
  nodes_.fill({});
  std::ranges::fill(proposals(), Proposal());
}

// The tokens that the pass's replies get in a unit of time.
double DraftPolicy::rate() const {
  return std::max(plain_time_ / time_, 1.0) * replies_ / costs_.of({replies_, replies_});
}

double DraftPolicy::priority(float probability, bool starts_branch) const {
  return probability - (starts_branch ? rate() * costs_.per_chain : 0);
}

// The median, since a drafter's first answer may include prefilling a whole prompt.
double DraftPolicy::drafter_cost() const {
  auto costs = drafter_costs_;
  insertion_sort(costs);
  return costs[costs.size() / 2];
}

double& DraftPolicy::expected_gain(int node) {
  const float probability = nodes_[node].probability / nodes_[nodes_[node].parent].probability;
  return expected_gains_[node == 0 ? 0 : 1 + std::min(static_cast<int>(probability * 4), 3)];
}

// The probability that a new proposal needs to get a row, if the other replies' trees grow alike.
double DraftPolicy::threshold() {
  const int rows = replies_ * size_;
  if (rows >= kMaxRows) return 1;
  Candidates waiting;
  for (int index = 0; index < proposal_count_; ++index) {
    if (proposals_[index].node == 0) waiting.add({index, proposals_[index].probability});
  }
  const int last = (kMaxRows - rows - 1) / replies_;
  return std::max<double>(rate() * (costs_.by_rows[rows] - costs_.by_rows[rows - 1]),
                          last < waiting.end() - waiting.begin() ? waiting.begin()[last].confidence : 0);
}

bool DraftPolicy::should_ask_drafter(int node, double lookup_probability) {
  const double weight = kLookaheadBonus * nodes_[node].probability;
  const double with = weight * (lookup_probability + expected_gain(node) * (1 - lookup_probability));
  if (with - std::max(weight * lookup_probability, threshold()) > rate() * drafter_cost()) return true;
  return node == 0 && probe_budget_ > drafter_cost();
}

Candidates DraftPolicy::ask_drafter(const Sources& sources, const DraftNode& node) {
  const Answer answer = sources.drafter(node);
  nodes_[node.index].has_asked_drafter = true;
  if (plain_seconds_ > 0) {
    const double cost = answer.seconds / plain_seconds_;
    drafter_costs_[next_cost_] = cost;
    next_cost_ = (next_cost_ + 1) % static_cast<int>(drafter_costs_.size());
    spent_ += drafter_cost();
    probe_budget_ = std::min(probe_budget_ - (probe_budget_ > 0 ? cost : 0), 0.0);
  }
  return answer.candidates;
}

// Merges the two lists into the node's proposals. Returns the likeliest one's probability after the node.
float DraftPolicy::propose(int node, const Candidates& from_lookup, const Candidates& from_drafter) {
  const int first = proposal_count_;
  float total = 0;
  float best = 0;
  const auto add = [&](Token token, Source source, float confidence) {
    const float log_odds = log_odds_of(confidence);
    const float probability = calibrations_[source].probability(log_odds);
    proposals_[proposal_count_++] = {token, node, 0, source, log_odds, probability};
    total += probability;
    best = std::max(best, probability);
  };
  for (const auto& [token, confidence] : from_drafter) {
    const auto* const same = std::ranges::find(from_lookup, token, &Drafter::Guess::token);
    if (same == from_lookup.end()) {
      add(token, kDrafter, confidence);
    } else {
      add(token, kBoth, 1 - (1 - confidence) * (1 - same->confidence));
    }
  }
  for (const auto& [token, confidence] : from_lookup) {
    if (std::ranges::count(from_drafter, token, &Drafter::Guess::token) == 0)
      add(token, from_drafter.empty() ? kLookup : kOverruled, confidence);
  }
  total = std::max(total, 1.0F);
  for (Proposal& proposal : proposals().subspan(first))
    proposal.probability *= nodes_[node].probability / total;
  return best / total;
}

void DraftPolicy::expand(const Sources& sources, int node) {
  std::array<Token, kMaxDraftTokens> path{};
  for (int above = node; above > 0; above = nodes_[above].parent)
    path[nodes_[above].depth - 1] = nodes_[above].token;
  const DraftNode request = {std::span(path).first(nodes_[node].depth), node, nodes_[node].parent};

  const Candidates from_lookup = sources.lookup ? sources.lookup(request) : Candidates();
  const float before = from_lookup.empty()
                           ? 0
                           : calibrations_[kLookup].probability(log_odds_of(from_lookup.begin()->confidence));
  const bool asks =
      sources.drafter &&
      (node == 0 || !sources.drafter_needs_parent || nodes_[request.parent].has_asked_drafter) &&
      should_ask_drafter(node, before);
  const float after = propose(node, from_lookup, asks ? ask_drafter(sources, request) : Candidates());
  if (asks) expected_gain(node) += kGainRate * (after - before - expected_gain(node) * (1 - before));
}

bool DraftPolicy::add_likeliest(const Sources& sources) {
  Proposal* best = nullptr;
  double best_priority = kMinPathProbability;
  for (Proposal& proposal : proposals()) {
    if (proposal.node > 0 || proposal.probability <= best_priority) continue;
    if (costs_.chain_rows > 0 && nodes_[proposal.parent].has_child) continue;
    const double own = priority(proposal.probability, nodes_[proposal.parent].has_child);
    if (own <= best_priority || (sources.is_end && sources.is_end(proposal.token))) continue;
    best = &proposal;
    best_priority = own;
  }
  if (best == nullptr) return false;
  Node& parent = nodes_[best->parent];
  best->node = size_++;
  nodes_[best->node] = {best->token, best->parent, parent.depth + 1, best->probability, parent.has_child};
  parent.has_child = true;
  return true;
}

void DraftPolicy::grow(const Sources& sources, int max_depth) {
  while (!costs_.needs_plain_pass && replies_ - 1 + size_ < kMaxRows && !(sources.stop && sources.stop())) {
    if (nodes_[size_ - 1].depth < max_depth) expand(sources, size_ - 1);
    if (!add_likeliest(sources)) return;
  }
}

// A row's cost may fall again after a step, so this tries every count of rows, and keeps the best.
PassShape DraftPolicy::share_rows(std::span<DraftPolicy* const> policies) {
  const auto replies = static_cast<int>(policies.size());
  const CostModel& costs = policies.front()->costs_;
  double rate = 0;
  for (const DraftPolicy* policy : policies) rate += policy->rate() / replies;

  struct Choice {
    PassShape shape;
    std::array<int, kMaxRows> sizes{};
    double tokens = 0;
  };
  const auto gain = [&](const Choice& choice) { return choice.tokens - rate * costs.of(choice.shape); };
  Choice choice = {{replies, replies}};
  choice.sizes.fill(1);
  Choice best = choice;
  while (choice.shape.rows < kMaxRows) {
    const Node* next = nullptr;
    int owner = 0;
    for (int reply = 0; reply < replies; ++reply) {
      const DraftPolicy& policy = *policies[reply];
      if (choice.sizes[reply] == policy.size_) continue;
      const Node& node = policy.nodes_[choice.sizes[reply]];
      if (next != nullptr && policy.priority(node.probability, node.starts_branch) <=
                                 policy.priority(next->probability, next->starts_branch))
        continue;
      next = &node;
      owner = reply;
    }
    if (next == nullptr) break;
    ++choice.sizes[owner];
    choice.shape = {choice.shape.rows + 1, choice.shape.chains + (next->starts_branch ? 1 : 0)};
    choice.tokens += next->probability;
    if (gain(choice) > gain(best) || choice.shape.rows <= costs.chain_rows) best = choice;
  }
  for (int reply = 0; reply < replies; ++reply) policies[reply]->limit(best.sizes[reply]);
  return best.shape;
}

// The likeliest branch comes last, since the accepted path is written again if a later row overwrote it.
DraftTree DraftPolicy::tree(Token pending) const {
  DraftTree tree;
  std::array<int, kMaxRows> stack{};
  for (int height = 1; height > 0;) {
    const int node = stack[--height];
    tree.add({node == 0 ? pending : nodes_[node].token, nodes_[node].depth});
    for (int child = node + 1; child < size_; ++child) {
      if (nodes_[child].parent == node) stack[height++] = child;
    }
  }
  return tree;
}

// Unverified proposals are training examples too, if the pass produced their position.
void DraftPolicy::learn(std::span<const Token> chosen, const Result& result) {
  int node = 0;
  for (const Token token : chosen) {
    const int parent = std::exchange(node, 0);
    for (const Proposal& proposal : proposals()) {
      if (proposal.parent != parent) continue;
      calibrations_[proposal.source].update(proposal.log_odds, proposal.token == token);
      if (proposal.token == token) node = proposal.node;
    }
    if (node == 0) break;
  }
  plain_time_ = kDecay * plain_time_ + costs_.of({replies_, replies_}) * result.tokens / replies_;
  time_ = kDecay * time_ + costs_.of(result.shape) + replies_ * spent_;
  probe_budget_ += kProbingShare / replies_;
  plain_seconds_ = result.plain_seconds;
}

}  // namespace kinglet::speculative
