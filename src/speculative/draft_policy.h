// One session's speculative decoding policy. It grows a tree of draft tokens, likeliest path first, decides
// where a drafter is worth asking, and keeps as many tokens as pay for their rows. Time is counted in plain
// (one-row) passes. A draft token is worthwhile if it is expected to yield more tokens than the pass's
// replies would otherwise get in the same time.
#pragma once

#include <array>
#include <span>

#include "speculative/candidates.h"
#include "speculative/draft_tree.h"

namespace kinglet::speculative {

class DraftPolicy {
 public:
  // A drafter's answer, and the seconds that it took.
  struct Answer {
    Candidates candidates;
    double seconds = 0;
  };

  // They propose a node's children. Each may be empty.
  struct Sources {
    FunctionRef<Candidates(const DraftNode&)> lookup{};
    FunctionRef<Answer(const DraftNode&)> drafter{};
    bool drafter_needs_parent = false;  // it can continue only from a node whose parent it has seen
    FunctionRef<bool(Token)> is_end{};  // nothing follows such a token, so verifying it would gain nothing
    FunctionRef<bool()> stop{};
  };

  // Starts a round, for a pass that `replies` share.
  void begin(const CostModel& costs, int replies);
  void grow(const Sources& sources, int max_depth);
  void limit(int rows) { size_ = std::min(size_, rows); }
  // Cuts the trees of a pass's replies to the tokens that are worth verifying. Returns the pass's shape.
  static PassShape share_rows(std::span<DraftPolicy* const> policies);
  DraftTree tree(Token pending) const;

  struct Result {
    PassShape shape;
    int tokens = 0;            // of all the pass's replies
    double plain_seconds = 0;  // of a pass of one row. If it is 0, drafters count as free.
  };
  // `chosen` are the tokens that the pass produced for this reply.
  void learn(std::span<const Token> chosen, const Result& result);
  void end();  // erases the round's tokens, which the app may delete

 private:
  // kOverruled: only lookup offered it, although the drafter answered.
  enum Source : std::uint8_t { kLookup, kOverruled, kDrafter, kBoth, kSources };

  // Online Platt scaling: a logistic regression from a source's confidence to an acceptance probability.
  struct Calibration {
    float probability(float log_odds) const;
    void update(float log_odds, bool accepted);

    float slope = 1;
    float intercept = 0;
    float rate = 0.25F;  // the learning rate, which decays
    float min_rate = 0.05F;
  };

  struct Proposal {
    Token token = 0;
    int parent = 0;  // a node
    int node = 0;    // 0 unless it is in the tree
    Source source = kLookup;
    float log_odds = 0;
    float probability = 0;  // that its whole path is accepted
  };

  struct Node {
    Token token = 0;
    int parent = 0;
    int depth = 0;
    float probability = 1;
    bool starts_branch = false;
    bool has_child = false;
    bool has_asked_drafter = false;
  };

  std::span<Proposal> proposals() { return std::span(proposals_).first(proposal_count_); }
  double rate() const;
  double priority(float probability, bool starts_branch) const;
  double drafter_cost() const;
  double& expected_gain(int node);
  double threshold();
  bool should_ask_drafter(int node, double lookup_probability);
  Candidates ask_drafter(const Sources& sources, const DraftNode& node);
  float propose(int node, const Candidates& from_lookup, const Candidates& from_drafter);
  void expand(const Sources& sources, int node);
  bool add_likeliest(const Sources& sources);

  std::array<Calibration, kSources> calibrations_ = {{{.rate = 0.05F, .min_rate = 0.02F}, {.intercept = -1}}};
  // The share of lookup's misses that the drafter's first choice avoids: [0] at the root, and the rest by the
  // node's probability after its parent, in quarters.
  std::array<double, 5> expected_gains_ = {0.6, 0.5, 0.5, 0.6, 0.75};
  std::array<double, 5> drafter_costs_{};  // of its last few answers
  int next_cost_ = 0;
  double plain_seconds_ = 0;
  double probe_budget_ = 0;  // time for retrying a drafter that has not been paying off
  double plain_time_ = 8;    // these two decay; their ratio is the speedup
  double time_ = 8;

  CostModel costs_;
  int replies_ = 1;
  std::array<Node, kMaxRows> nodes_;
  int size_ = 1;
  std::array<Proposal, 2 * kMaxDraftTokens * Candidates::kCapacity> proposals_;
  int proposal_count_ = 0;
  double spent_ = 0;  // time spent on the drafter in this round
};

}  // namespace kinglet::speculative
