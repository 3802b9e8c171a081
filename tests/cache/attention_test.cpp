// Attention over every KV cache format, and so the attention kernels, against naive softmax attention.
#include <algorithm>

#include "cache/rig.h"
#include "support/numbers.h"
#include "support/paths.h"

namespace kinglet::testing {
namespace {

class KeepOldestPolicy final : public CachePolicy {
 public:
  KeepOldestPolicy(int key_bits, int value_bits) : traits_{key_bits, value_bits} {}

  Traits traits() const noexcept override { return traits_; }
  // Keeps the oldest slots.
  void rank(const CacheSlots& slots, std::span<float> scores) const noexcept override {
    std::ranges::transform(slots.positions, scores.begin(),
                           [](int position) { return -static_cast<float>(position); });
  }

 private:
  Traits traits_;
};

KINGLET_ON_EVERY_PATH(Attention);

TEST_P(Attention, MatchesTheFormulaUntilItCompresses) {
  for (const int size : {2, 40, 64, 256}) {
    const Rig floats(path(), {.head_size = size}, CachePolicy::full());
    const Rig bytes(path(), {.head_size = size}, CachePolicy::tiered());
    const auto full = floats.make();
    const auto tiered = bytes.make();
    for (const int length : {1, 17, 64, 65, 256, 257, 330}) {
      const std::vector<int> tokens = iota_tokens(length);
      const std::vector<float> expected = floats.expected(tokens);
      EXPECT_LT(relative_error(floats.feed(*full, tokens), expected), 1e-4) << size << " " << length;
      EXPECT_LT(relative_error(bytes.feed(*tiered, tokens), expected), 0.025) << size << " " << length;
    }
  }
}

TEST_P(Attention, HasTheExpectedErrorAtEachBitWidth) {
  struct Case {
    int keys;
    int values;
    double min_error;
    double max_error;
  };
  const std::vector<int> tokens = iota_tokens(500);
  for (const Case test_case :
       {Case{4, 4, 0.02, 0.12}, {4, 3, 0.04, 0.15}, {3, 2, 0.1, 0.3}, {2, 4, 0.1, 0.35}}) {
    const Rig rig(path(), {.head_size = 96, .group = 6},
                  std::make_shared<KeepOldestPolicy>(test_case.keys, test_case.values));
    const auto cache = rig.make(rig.bytes_for(384));
    const double error = relative_error(rig.feed(*cache, tokens), rig.expected(tokens));
    EXPECT_TRUE(cache->status().compressed && !cache->status().merged);
    EXPECT_GT(error, test_case.min_error) << test_case.keys << test_case.values;
    EXPECT_LT(error, test_case.max_error) << test_case.keys << test_case.values;
  }
}

// Qwen2.5's keys have such a bias. RoPE rotates it by a radian in about 30,000 tokens.
TEST_P(Attention, CenteringAbsorbsAHugeKeyBias) {
  const Rig rig(path(), {.key_bias = 600}, CachePolicy::tiered());
  const auto cache = rig.make(rig.bytes_for(640));
  for (const auto& [length, max_error] : {std::pair(600, 0.03), std::pair(1000, 0.15)}) {
    const std::vector<int> tokens = iota_tokens(length);
    EXPECT_LT(relative_error(rig.feed(*cache, tokens), rig.expected(tokens)), max_error) << length;
  }
}

TEST(AttentionAtDepth, CenteringFollowsTheBiasUnderRope) {
  const Rig rig(tensor::choose_path(""), {.trained_context = 32768, .context = 32768, .key_bias = 600},
                CachePolicy::tiered());
  const std::vector<int> tokens = iota_tokens(20000);
  EXPECT_LT(relative_error(rig.feed(*rig.make(), tokens, 256), rig.expected(tokens)), 0.04);
}

TEST_P(Attention, AWindowSeesTheSinksAndTheLatestTokens) {
  const Rig rig(path(), {.context = 128}, CachePolicy::window());
  const auto cache = rig.make();
  cache->set_sinks(10);
  const std::vector<int> tokens = iota_tokens(300);
  const std::vector<float> actual = rig.feed(*cache, tokens);
  double min_error = 1;
  for (int window = 32; window <= 118; ++window) {
    const auto distance = [&](int position) {
      return position < 10 || position >= 300 - window ? 299 - position : -1;
    };
    min_error = std::min(min_error, relative_error(actual, rig.expected(tokens, distance)));
  }
  EXPECT_LT(min_error, 0.025);
  EXPECT_GT(relative_error(actual, rig.expected(tokens)), 0.1);
}

// With a trained context of 512 and 70 attention sinks, the query's position is capped at 197.
TEST_P(Attention, FindsFarTokensAndSinksAtACappedDistance) {
  Rig rig(path(), {.trained_context = 512, .context = 512}, std::make_shared<KeepOldestPolicy>(4, 4));
  const auto cache = rig.make(rig.bytes_for(320));
  cache->set_sinks(70);
  std::vector<int> tokens = iota_tokens(1500);
  rig.feed(*cache, tokens);
  const auto lookup_error = [&](int position, int distance) {
    rig.set_lookup_distance(distance);
    tokens.push_back(Rig::kLookup + tokens[position]);
    const std::vector<float> outputs = rig.feed(*cache, tokens);
    return relative_error(std::span(outputs).first(64), rig.value(tokens[position], 0));
  };
  EXPECT_LT(lookup_error(66, 197 - 66), 0.02) << "pinned";
  EXPECT_LT(lookup_error(100, 197), 0.15) << "far";
  EXPECT_LT(lookup_error(1490, 12), 0.02) << "recent";
  EXPECT_GT(lookup_error(1000, 197), 0.5) << "gone";
}

}  // namespace
}  // namespace kinglet::testing
