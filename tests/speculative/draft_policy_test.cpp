// The draft policy's choice of a tree, and of its size under simulated timings.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "speculative/draft_policy.h"

namespace kinglet::speculative {
namespace {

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
  double second_accuracy = 0;  // of an alternative, if there is one
  double chain_cost = 0;
};

// The best speedup that a chain of a fixed length could give.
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
      const auto ask = [&](const DraftNode&) {
        spent += workload.drafter_cost * pass;
        DraftPolicy::Answer answer = {{}, workload.drafter_cost * pass};
        answer.candidates.add({1, workload.confidence});
        if (workload.second_accuracy > 0)
          answer.candidates.add({2, static_cast<float>(workload.second_accuracy)});
        return answer;
      };
      policy_.begin(costs_.costs(), 1);
      policy_.grow({.drafter = ask}, kMaxDraftTokens);
      const PassShape shape = DraftPolicy::share_rows(std::array{&policy_});
      const DraftTree tree = policy_.tree(0);
      std::vector<Token> chosen;
      for (int node = 0; chosen.empty() || node > 0; node = tree.child(node, chosen.back())) {
        const double draw = uniform() - workload.accuracy;
        chosen.push_back(draw < 0 ? 1 : (draw < workload.second_accuracy ? 2 : 0));
      }
      const double seconds =
          pass * (1 + workload.row_cost * (shape.rows - 1) + workload.chain_cost * (shape.chains - 1));
      const double noise = uniform() < 0.02 ? 5 : 0.9 + 0.2 * uniform();
      policy_.learn(chosen,
                    {shape, static_cast<int>(chosen.size()), costs_.observe(shape, 1, seconds * noise)});
      spent += seconds;
      plain += pass * static_cast<double>(chosen.size());
    }
    return plain / spent;
  }

 private:
  double uniform() { return std::ldexp(static_cast<double>(random_()), -32); }

  DraftPolicy policy_;
  PassCosts costs_{kAvx2Path, false};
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

TEST(DraftPolicy, BranchesOnlyWhereThatPays) {
  Workload workload = {0.03, 0, 0.45, 0.45F, 0.3};
  EXPECT_GT(Simulation().speedup(workload, 3000), 1.2 * best_speedup(workload));  // the best tree gives 1.24
  workload.chain_cost = 0.5;  // as if a large recurrent state were recomputed
  EXPECT_GT(Simulation().speedup(workload, 3000), 0.95 * best_speedup(workload));
}

constexpr CostModel kFreeRows = {{1, 1, 1, 1, 1, 1, 1, 1}};

std::set<std::vector<Token>> paths_of(const DraftTree& tree) {
  std::set<std::vector<Token>> paths;
  std::vector<Token> path;
  for (int node = 1; node < tree.size(); ++node) {
    path.resize(tree[node].depth - 1);
    path.push_back(tree[node].token);
    paths.insert(path);
  }
  return paths;
}

TEST(DraftPolicy, GrowsTheLikeliestOfAllPaths) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    const auto children = [&](std::span<const Token> path) {
      std::mt19937 random(
          std::accumulate(path.begin(), path.end(), seed + 1, [](unsigned a, Token b) { return 4 * a + b; }));
      Candidates candidates;
      float left = 1;
      for (Token token = 1; token <= 3; ++token) {
        const float probability = left * (0.3F + static_cast<float>(random() % 10'000) / 20'000);
        candidates.add({token, probability});
        left -= probability;
      }
      return candidates;
    };
    constexpr int kDepth = 4;
    std::vector<std::pair<float, std::vector<Token>>> all = {{1, {}}};
    for (std::size_t index = 0; std::ssize(all[index].second) < kDepth; ++index) {
      for (const auto& [token, probability] : children(all[index].second)) {
        all.push_back(all[index]);
        all.back().first *= probability;
        all.back().second.push_back(token);
      }
    }
    std::ranges::sort(all, std::greater());
    std::set<std::vector<Token>> expected;
    for (int rank = 1; rank < kMaxRows; ++rank) expected.insert(all[rank].second);

    DraftPolicy policy;
    policy.begin(kFreeRows, 1);
    policy.grow({.lookup = [&](const DraftNode& node) { return children(node.path); }}, kDepth);
    EXPECT_EQ(paths_of(policy.tree(0)), expected) << seed;
  }
}

TEST(DraftPolicy, GivesABatchsSpareRowsToTheLikeliestTokens) {
  std::array<DraftPolicy, 3> policies;
  const std::array confidences = {0.1F, 0.9F, 0.7F};
  for (int reply = 0; reply < 3; ++reply) {
    const auto look_up = [&](const DraftNode&) {
      Candidates candidates;
      candidates.add({1, confidences[reply]});
      return candidates;
    };
    policies[reply].begin(kFreeRows, 3);
    policies[reply].grow({.lookup = look_up}, kMaxDraftTokens);
  }
  const PassShape shape = DraftPolicy::share_rows(std::array{policies.data(), &policies[1], &policies[2]});
  EXPECT_EQ(std::pair(shape.rows, shape.chains), std::pair(8, 3));
  // 0.9, 0.81, 0.73, 0.7 and 0.66
  EXPECT_EQ((std::array{policies[0].tree(0).size(), policies[1].tree(0).size(), policies[2].tree(0).size()}),
            (std::array{1, 5, 2}));
}

TEST(PassCosts, LearnsAStepFunctionAndTheCostOfABranchDespiteDrift) {
  constexpr CostModel kTrue = {{1, 1.05, 1.1, 1.15, 1.8, 1.85, 1.9, 1.95}, 0.08};
  PassCosts costs(kAvx2Path, false);
  std::mt19937 random(1);
  for (int pass = 0; pass < 600; ++pass) {
    PassShape shape = {1 + static_cast<int>(random() % kMaxRows)};
    shape.chains += static_cast<int>(random() % (1 + shape.rows / 3));
    const double noise = 0.95 + static_cast<double>(random() % 100) / 1000;
    costs.observe(shape, 1, kTrue.of(shape) * noise * (pass < 300 ? 0.01 : 0.05) * (1 + pass / 300.0));
  }
  for (int rows = 1; rows <= kMaxRows; ++rows)
    EXPECT_NEAR(costs.costs().of({rows}) / kTrue.of({rows}), 1, 0.04);
  EXPECT_NEAR(costs.costs().per_chain, kTrue.per_chain, 0.02);
}

}  // namespace
}  // namespace kinglet::speculative
