// Prompt lookup (n-gram matching), and the draft policy's choice of draft length under simulated timings.
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "speculative/draft_policy.h"
#include "speculative/prompt_lookup.h"

namespace kinglet::speculative {
namespace {

Token looked_up(const std::vector<Token>& tokens) {
  return look_up(tokens).value_or(Drafter::Guess{-1}).token;
}

float confidence(const std::vector<Token>& tokens) {
  return look_up(tokens).value_or(Drafter::Guess{0, 0}).confidence;
}

TEST(PromptLookup, FollowsTheBestNgramMatch) {
  EXPECT_EQ(looked_up({}), -1);
  EXPECT_EQ(looked_up({1}), -1);
  EXPECT_EQ(looked_up({1, 2, 3}), -1);
  EXPECT_EQ(looked_up({1, 1}), 1);
  EXPECT_EQ(looked_up({1, 2, 3, 4, 9, 3, 5, 1, 2, 3}), 4) << "a longer match beats a later one";
  EXPECT_EQ(looked_up({3, 4, 7, 3, 4, 8, 3, 5, 9, 3}), 4) << "two votes beat one";
  EXPECT_EQ(looked_up({1, 2, 3, 4, 5, 6, 1, 2, 3, 99}), 5) << "it goes on after a corrected token";
  EXPECT_GT(confidence({1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5}), confidence({1, 2, 3, 4, 5, 6, 9, 9, 9, 9, 5}));
}

TEST(PromptLookup, FindsTheBestAmongMoreCandidatesThanItTallies) {
  std::vector<Token> tokens = {1, 2, 3, 4, 5, 6};
  for (Token token = 100; token < 200; ++token) tokens.insert(tokens.end(), {5, token});
  tokens.insert(tokens.end(), {1, 2, 3, 4, 5});
  EXPECT_EQ(looked_up(tokens), 6);
}

const kernels::Kernels kAvx2Path = [] {
  kernels::Kernels path{};
  path.name = "avx2";
  return path;
}();

struct Workload {
  double row_cost = 0;  // of each row after the first, in plain passes
  double drafter_cost = 0;
  double accuracy = 0;
  float confidence = 0.5F;
};

// The best speedup that a fixed number of draft tokens could give.
double best_speedup(const Workload& workload) {
  double best = 1;
  double tokens = 1;
  for (int draft_tokens = 1; draft_tokens <= kMaxDraftTokens; ++draft_tokens) {
    tokens += std::pow(workload.accuracy, draft_tokens);
    best = std::max(best, tokens / (1 + draft_tokens * (workload.row_cost + workload.drafter_cost)));
  }
  return best;
}

class Simulation {
 public:
  double speedup(const Workload& workload, int rounds) {
    double plain = 0;
    double spent = 0;
    for (int round = 0; round < rounds; ++round) {
      const double pass = 0.01 * std::exp(0.3 * std::sin(++clock_ / 40.0));  // the machine's speed drifts
      const auto ask = [&] {
        spent += workload.drafter_cost * pass;
        return DraftPolicy::Answer{Drafter::Guess{1, workload.confidence}, workload.drafter_cost * pass};
      };
      policy_.begin(costs_.costs());
      while (policy_.next({.drafter = ask})) {
      }
      const int verified = policy_.tokens_to_verify(kMaxDraftTokens);
      std::vector<Token> chosen;
      while (std::ssize(chosen) <= verified && (chosen.empty() || chosen.back() == 1))
        chosen.push_back(uniform() < workload.accuracy ? 1 : 0);
      const double seconds = pass * (1 + workload.row_cost * verified);
      const double noise = uniform() < 0.02 ? 5 : 0.9 + 0.2 * uniform();
      policy_.end(verified, chosen, costs_.observe(verified, seconds * noise));
      spent += seconds;
      plain += pass * static_cast<double>(chosen.size());
    }
    return plain / spent;
  }

 private:
  double uniform() { return std::ldexp(static_cast<double>(random_()), -32); }

  DraftPolicy policy_;
  PassCosts costs_{kAvx2Path};
  std::mt19937 random_{1};
  int clock_ = 0;
};

TEST(DraftPolicy, ComesCloseToTheBestFixedLengthAndNeverLosesMuch) {
  for (const double row_cost : {0.03, 0.2, 0.9}) {
    for (const double drafter_cost : {0.0, 0.08, 0.4, 3.0}) {
      for (const double accuracy : {0.0, 0.3, 0.6, 0.9}) {
        for (const float confidence : {0.3F, 0.9F}) {
          const Workload workload = {row_cost, drafter_cost, accuracy, confidence};
          EXPECT_GT(Simulation().speedup(workload, 3000), std::max(0.97, 0.92 * best_speedup(workload)))
              << row_cost << ' ' << drafter_cost << ' ' << accuracy << ' ' << confidence;
        }
      }
    }
  }
}

TEST(DraftPolicy, UsesADrafterAgainWhenItStartsToPay) {
  Simulation simulation;
  EXPECT_NEAR(simulation.speedup({0.05, 0.1, 0}, 500), 1, 0.04);
  simulation.speedup({0.05, 0.1, 0.9}, 300);
  EXPECT_GT(simulation.speedup({0.05, 0.1, 0.9}, 300), 2.4);
}

TEST(PassCosts, LearnsAStepFunctionDespiteDrift) {
  constexpr CostByDraftTokens kTrue = {1, 1.05, 1.1, 1.15, 1.8, 1.85, 1.9, 1.95};
  PassCosts costs(kAvx2Path);
  std::mt19937 random(1);
  for (int pass = 0; pass < 600; ++pass) {
    const auto draft_tokens = static_cast<int>(random() % kMaxRows);
    const double noise = 0.95 + static_cast<double>(random() % 100) / 1000;
    costs.observe(draft_tokens,
                  kTrue[draft_tokens] * noise * (pass < 300 ? 0.01 : 0.05) * (1 + pass / 300.0));
  }
  for (int draft_tokens = 0; draft_tokens < kMaxRows; ++draft_tokens)
    EXPECT_NEAR(costs.costs()[draft_tokens] / kTrue[draft_tokens], 1, 0.04);
}

}  // namespace
}  // namespace kinglet::speculative
