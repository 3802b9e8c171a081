#include "speculative/prompt_lookup.h"

#include <algorithm>
#include <cmath>

#include "speculative/ngram_match.h"

namespace kinglet::speculative {
namespace {

// A vote is the odds that a match predicts the next token. These are the coefficients of its log odds.
constexpr std::array<float, kMatchKinds> kByKind = {0, -2, -2, -1, -0.3F, 0.2F, 0.6F, 1, 1.4F, 1.9F, 2.6F};
constexpr float kByScattered = 0.7F;
constexpr float kByDistance = -0.5F;
// Repetitive text matches everywhere, and scoring all of it would take longer than a small model's pass.
constexpr int kMaxFullMatches = 32;

class Tallies {
 public:
  void add(Token token, float votes) {
    auto found = std::ranges::find(tallies_, token, &Tally::token);
    if (found == tallies_.end()) {
      found = std::ranges::min_element(tallies_, {}, &Tally::votes);
      *found = {token, 0};
    }
    found->votes += votes;
  }

  Candidates shares_of(float total) const {
    Candidates candidates;
    for (const Tally& tally : tallies_) {
      if (tally.votes > 0) candidates.add({tally.token, tally.votes / total});
    }
    return candidates;
  }

 private:
  struct Tally {
    Token token = -1;
    float votes = 0;
  };

  std::array<Tally, 16> tallies_;
};

}  // namespace

ContextMatches context_matches(std::span<const Token> tokens, int prompt) {
  const auto reply = static_cast<int>(tokens.size()) - prompt;
  tokens = tokens.last(std::min<std::size_t>(tokens.size(), kMaxMatchDistance));
  const int last = static_cast<int>(tokens.size()) - 1;
  Tallies from_prompt;
  Tallies from_reply;
  float total = 1;  // the vote for none of them
  int full_matches = 0;
  for (int position = last - 1; position >= 0 && full_matches < kMaxFullMatches; --position) {
    if (tokens[position] != tokens[last] && (position == 0 || tokens[position - 1] != tokens[last - 1]))
      continue;
    const NgramMatch match(tokens, position);
    if (match.kind == 0) continue;
    if (match.run == NgramMatch::kSpan) ++full_matches;
    const float vote =
        std::exp(kByKind[match.kind] + kByScattered * match.scattered + kByDistance * match.distance);
    total += vote;
    (position < last - reply ? from_prompt : from_reply).add(tokens[position + 1], vote);
  }
  return {from_prompt.shares_of(total), from_reply.shares_of(total)};
}

}  // namespace kinglet::speculative
