// The sampler: temperature, top-k, top-p, min-p and penalties, against the exact distribution.
#include "runtime/sampling/sampler.h"

#include <numeric>

#include "base/sampling_options.h"
#include "support/numbers.h"
#include "support/support.h"
#include "tensor/cpu_path.h"

namespace kinglet::testing {
namespace {

using runtime::Sampler;

constexpr int kVocabulary = 150;
const std::vector<Token> kContext = {3, 140, 3, 77};

std::vector<float> some_logits() {
  std::vector<float> logits = normal_floats(kVocabulary, 1, 2);
  logits[3] = 6;
  logits[140] = 5.5F;
  return logits;
}

// The filters, one after another, as transformers describes them.
std::vector<double> expected_probs(const Sampling& options) {
  const std::vector<float> logits = some_logits();
  std::vector<double> probs;
  for (Token token = 0; token < kVocabulary; ++token) {
    const double penalty = std::ranges::count(kContext, token) > 0 ? options.repetition_penalty : 1;
    probs.push_back(std::exp((logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty) /
                             options.temperature));
  }
  const auto keep = [&](const auto& passes) {
    const std::vector<double> before = probs;
    for (double& prob : probs) {
      std::vector<double> likelier;
      std::ranges::copy_if(before, std::back_inserter(likelier), [&](double other) { return other > prob; });
      if (!passes(prob / std::ranges::max(before), likelier)) prob = 0;
    }
    const double total = std::accumulate(probs.begin(), probs.end(), 0.0);
    for (double& prob : probs) prob /= total;
  };
  keep([&](double, const auto& likelier) {
    return options.top_k == 0 || std::ssize(likelier) < options.top_k;
  });
  keep([&](double, const auto& likelier) {
    return likelier.empty() || std::accumulate(likelier.begin(), likelier.end(), 0.0) < options.top_p;
  });
  keep([&](double relative, const auto&) { return relative >= options.min_p; });
  return probs;
}

std::vector<Token> draws(const ReplyOptions& options, int count) {
  Sampler sampler(tensor::choose_path(""), kVocabulary, options);
  const std::vector<float> logits = some_logits();
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = sampler.sample(logits, kContext);
  return tokens;
}

TEST(Sampler, DrawsFromTheFilteredDistribution) {
  constexpr int kDraws = 3000;
  const ReplyOptions cases[] = {
      {.temperature = 1, .top_k = 0, .top_p = 1},
      {.temperature = 2, .top_k = 5, .top_p = 1},
      {.temperature = 1.5F, .top_k = 0, .top_p = 0.6F},
      {.temperature = 1, .top_k = 0, .top_p = 0},
      {.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0.1F},
      {.temperature = 1, .top_k = 1000, .top_p = 1, .repetition_penalty = 1.5F},
      {.temperature = 3, .top_k = 20, .top_p = 0.8F, .min_p = 0.6F, .repetition_penalty = 1.2F},
  };
  for (ReplyOptions options : cases) {
    options.seed = 1;
    const std::vector<Token> tokens = draws(options, kDraws);
    const std::vector<double> probs = expected_probs(to_sampling(options));
    for (Token token = 0; token < kVocabulary; ++token) {
      const double expected = probs[token] * kDraws;
      const double slack = expected > 0 ? 4 * std::sqrt(expected * (1 - probs[token])) + 2 : 0;
      EXPECT_NEAR(std::ranges::count(tokens, token), expected, slack)
          << "token " << token << " at temperature " << *options.temperature;
    }
  }
}

TEST(Sampler, PenalizesWithinItsWindowAndByTheReplysCounts) {
  const auto pick = [](ReplyOptions options, const std::vector<Token>& context,
                       const std::vector<Token>& reply) {
    options.temperature = 0;
    const std::vector<float> logits = {5, 4, 1};
    return Sampler(tensor::choose_path(""), 3, options).sample(logits, context, {}, reply);
  };
  EXPECT_EQ(pick({.repetition_penalty = 2, .repetition_window = 3}, {0, 2, 2}, {}), 1);
  EXPECT_EQ(pick({.repetition_penalty = 2, .repetition_window = 2}, {0, 2, 2}, {}), 0);
  EXPECT_EQ(pick({.presence_penalty = 1.1F}, {0}, {}), 0);
  EXPECT_EQ(pick({.presence_penalty = 1.1F}, {}, {0}), 1);
  EXPECT_EQ(pick({.presence_penalty = 0.6F}, {}, {0, 0}), 0);
  EXPECT_EQ(pick({.frequency_penalty = 0.6F}, {}, {0}), 0);
  EXPECT_EQ(pick({.frequency_penalty = 0.6F}, {}, {0, 0}), 1);
  EXPECT_EQ(pick({.frequency_penalty = -2}, {}, {2, 2, 2}), 2);
}

TEST(Sampler, IsGreedyAtAndNearZero) {
  for (const float temperature : {0.0F, 1e-40F, 1e-5F})
    EXPECT_THAT(draws({.temperature = temperature, .top_k = 0}, 20), ::testing::Each(3));
  EXPECT_THAT(draws({.temperature = 0, .repetition_penalty = 100}, 1),
              ::testing::Not(::testing::Contains(3)));
}

TEST(Sampler, RepeatsOnlyWithASeed) {
  EXPECT_EQ(draws({.temperature = 5, .seed = 7}, 50), draws({.temperature = 5, .seed = 7}, 50));
  EXPECT_NE(draws({.temperature = 5, .seed = 7}, 50), draws({.temperature = 5, .seed = 8}, 50));
  EXPECT_NE(draws({.temperature = 5}, 50), draws({.temperature = 5}, 50));
}

TEST(Sampler, NamesAnOptionOutOfRange) {
  const std::pair<ReplyOptions, const char*> cases[] = {{{.temperature = -1}, "temperature"},
                                                        {{.temperature = NAN}, "temperature"},
                                                        {{.top_k = -1}, "top_k"},
                                                        {{.top_p = 1.5F}, "top_p"},
                                                        {{.min_p = -1}, "min_p"},
                                                        {{.repetition_penalty = 0}, "repetition_penalty"}};
  for (const auto& test : cases)
    EXPECT_TRUE(throws([&] { draws(test.first, 1); }, ErrorCode::kInvalidArgument, test.second));
}

}  // namespace
}  // namespace kinglet::testing
