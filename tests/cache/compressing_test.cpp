// The compressing KV cache under any policy: its byte budget, eviction and merging, and rewinding.
#include <set>

#include "cache/rig.h"
#include "support/numbers.h"
#include "support/paths.h"
#include "support/support.h"

namespace kinglet::testing {
namespace {

const kernels::Kernels& path() { return tensor::choose_path(""); }

// A policy that evicts the listed positions first, and then the oldest. Records the slots it last ranked.
class ScriptedPolicy final : public CachePolicy {
 public:
  ScriptedPolicy(const Traits& traits, std::set<int> evict_first)
      : traits_(traits), evict_first_(std::move(evict_first)) {}

  Traits traits() const noexcept override { return traits_; }
  void rank(const CacheSlots& slots, std::span<float> scores) const noexcept override {
    std::ranges::transform(slots.positions, scores.begin(),
                           [&](int position) { return evict_first_.contains(position) ? 0.0F : 1.0F; });
    positions.assign(slots.positions.begin(), slots.positions.end());
    attention.assign(slots.attention.begin(), slots.attention.end());
    counts[slots.head] = positions.size();
  }

  mutable std::vector<int> positions;
  mutable std::vector<float> attention;
  mutable std::array<std::size_t, 4> counts{};  // by head

 private:
  Traits traits_;
  std::set<int> evict_first_;
};

TEST(CompressingCache, LowersThePrecisionBeforeEvictingAnySlot) {
  const Rig rig(path(), {}, CachePolicy::tiered());
  const auto cache = rig.make(rig.bytes_for(384));
  const auto status_at = [&](int length) {
    rig.feed(*cache, iota_tokens(length));
    EXPECT_LE(cache->status().bytes, rig.bytes_for(384));
    return cache->status();
  };
  EXPECT_FALSE(status_at(384).compressed);
  EXPECT_TRUE(status_at(385).compressed);
  EXPECT_FALSE(status_at(600).merged);
  EXPECT_TRUE(status_at(720).merged);
}

TEST(CompressingCache, MergingEqualKeysKeepsTheirSum) {
  std::vector<int> tokens = iota_tokens(200);
  std::set<int> duplicates;
  for (int position = 5; position < 128; position += 2) {
    tokens[position] = Rig::kSameKey + tokens[position - 1];
    duplicates.insert(position);
  }
  const auto error = [&](bool merges) {
    Rig rig(path(), {}, std::make_shared<ScriptedPolicy>(CachePolicy::Traits{.merges = merges}, duplicates));
    const auto cache = rig.make(rig.bytes_for(192) + 512);
    double sum = 0;
    for (std::size_t length = 193; length <= 200; ++length) {
      const std::span prefix(tokens.data(), length);
      sum += relative_error(rig.feed(*cache, prefix), rig.expected(prefix));
    }
    EXPECT_TRUE(cache->status().merged);
    return sum;
  };
  EXPECT_LT(error(true), 0.6 * error(false));
}

TEST(CompressingCache, GivesThePolicyEachSlotsAttention) {
  const auto policy = std::make_shared<ScriptedPolicy>(CachePolicy::Traits{}, std::set<int>());
  Rig rig(path(), {.context = 256}, policy);
  const auto cache = rig.make();
  std::vector<int> tokens = iota_tokens(255);
  rig.feed(*cache, tokens);
  rig.set_lookup_distance(255 - 40);
  tokens.insert(tokens.end(), {Rig::kLookup + tokens[40], 999});
  rig.feed(*cache, tokens);
  ASSERT_FALSE(policy->positions.empty());
  EXPECT_EQ(policy->positions.front(), cache::kMinSinks);
  EXPECT_EQ(policy->positions[std::ranges::max_element(policy->attention) - policy->attention.begin()], 40);
}

TEST(CompressingCache, FavorsRetrievalHeads) {
  const auto counts = [](bool favors) {
    const auto policy =
        std::make_shared<ScriptedPolicy>(CachePolicy::Traits{.favours_heads = favors}, std::set<int>());
    const Rig rig(path(), {.key_heads = 4, .retrieval_head = 1}, policy);
    rig.feed(*rig.make(rig.bytes_for(320)), iota_tokens(1000));
    return policy->counts;
  };
  const auto even = counts(false);
  EXPECT_LE(std::ranges::max(even) - std::ranges::min(even), 64);
  const auto uneven = counts(true);
  EXPECT_GT(uneven[1], 2 * std::max({uneven[0], uneven[2], uneven[3]}));
}

TEST(CompressingCache, ARetrievalHeadKeepsItsBitsWhileTheOthersCanSpareThem) {
  const Rig rig(path(), {.key_heads = 8, .group = 1, .retrieval_head = 1}, CachePolicy::tiered());
  const auto cache = rig.make(rig.bytes_for(256));
  const auto errors_after = [&](int length) {
    const std::vector<int> tokens = iota_tokens(length);
    const std::vector<float> got = rig.feed(*cache, tokens);
    const std::vector<float> expected = rig.expected(tokens);
    return std::pair(relative_error(std::span(got).subspan(64, 64), std::span(expected).subspan(64, 64)),
                     relative_error(std::span(got).first(64), std::span(expected).first(64)));
  };
  const auto [favored, other] = errors_after(380);
  EXPECT_LT(favored, 0.025);
  EXPECT_GT(other, 0.04);
  const double later = errors_after(900).first;
  EXPECT_GT(later, 0.04);
  EXPECT_LT(later, 0.25) << "it has fewer bits now, but still all its slots";
}

TEST(CompressingCache, SurvivesAPolicyWithNonFiniteScores) {
  struct NonFinitePolicy final : CachePolicy {
    Traits traits() const noexcept override { return {2, 2, true}; }
    void rank(const CacheSlots& /*slots*/, std::span<float> scores) const noexcept override {
      for (std::size_t slot = 0; slot < scores.size(); ++slot) scores[slot] = slot % 2 == 0 ? NAN : -INFINITY;
    }
  };
  const Rig rig(path(), {.context = 200}, std::make_shared<NonFinitePolicy>());
  EXPECT_THAT(rig.feed(*rig.make(), iota_tokens(500)), ::testing::Each(::testing::FloatNear(0, 10)));
}

TEST(CompressingCache, RefusesAnUnsupportedBitWidth) {
  const Rig rig(path(), {}, std::make_shared<ScriptedPolicy>(CachePolicy::Traits{5, 4}, std::set<int>()));
  EXPECT_TRUE(throws([&] { rig.make(); }, ErrorCode::kInvalidArgument, "not 5"));
}

TEST(CompressingCache, RewindsOnlyAsFarAsItMust) {
  const Rig rig(path(), {.key_heads = 2}, CachePolicy::tiered());
  const auto length_after_rewind = [&](int length, int target, int reply_from = 0) {
    const auto cache = rig.make(rig.bytes_for(256));
    rig.feed(*cache, iota_tokens(length));
    cache->mark_reply(reply_from);
    return cache->rewind(target);
  };
  EXPECT_EQ(length_after_rewind(300, 100), 100) << "fewer bits, but not merged";
  EXPECT_EQ(length_after_rewind(900, 899), 899) << "since it last compressed";
  EXPECT_EQ(length_after_rewind(900, 500), cache::kMinSinks) << "merged";
  EXPECT_EQ(length_after_rewind(900, 520, 500), 256) << "merged, in a reply";
  EXPECT_EQ(length_after_rewind(900, 499, 500), cache::kMinSinks) << "merged, before the reply";
  EXPECT_EQ(length_after_rewind(3000, 1500), 640)
      << "past the trained context, no further than a query reaches";
  EXPECT_EQ(length_after_rewind(3000, 1500, 1400), 640) << "in a reply that is longer than that";
}

TEST(CompressingCache, ARewindInALongReplyRemovesNoEarlierSlot) {
  const Rig rig(path(), {.trained_context = 4096, .context = 2048}, CachePolicy::merge());
  const auto cache = rig.make();
  rig.feed(*cache, iota_tokens(2300));
  const auto evicted = [](cache::Cache& any) {
    const auto& state = static_cast<const graph::AttentionState&>(*any.states()[0]);
    return any.length() - state.visible_slots(0, any.length() - 1).slots;
  };
  ASSERT_GT(evicted(*cache), 0);
  for (int target = 1300; target < 2300; target += 100) {
    const auto copy = cache->clone(cache->status().budget);
    copy->mark_reply(100);
    EXPECT_GE(copy->rewind(target), target - 512);
    EXPECT_LE(evicted(*copy), evicted(*cache)) << target;
  }
}

TEST(CompressingCache, ARewindLeavesEnoughContextToReplay) {
  const Rig rig(path(), {.context = 512}, CachePolicy::window());
  const auto cache = rig.make();
  rig.feed(*cache, iota_tokens(3000));
  cache->mark_reply(2000);
  EXPECT_LE(cache->rewind(2620), 2620 - 256) << "to where the window starts";
  const int skipped_to = cache->rewind(1900);
  rig.feed(*cache, iota_tokens(skipped_to + 100));
  EXPECT_LE(cache->rewind(skipped_to + 110), skipped_to - 256) << "in the middle of a replay";
}

TEST(CompressingCache, ABoundedReplayKeepsNoValueOfRewoundTokens) {
  Rig rig(path(), {}, CachePolicy::merge());
  const auto cache = rig.make(rig.bytes_for(256));
  std::vector<int> tokens = iota_tokens(2700);
  for (int position = 2700; position < 3000; ++position) tokens.push_back(Rig::kLargeValue + position);
  EXPECT_GT(std::ranges::max(rig.feed(*cache, tokens)), 50);
  cache->mark_reply(2700);
  ASSERT_GT(cache->rewind(2700), 2000);
  for (int length = 2701; length < 2720; ++length)
    EXPECT_THAT(rig.feed(*cache, iota_tokens(length)), ::testing::Each(::testing::FloatNear(0, 4)));
}

}  // namespace
}  // namespace kinglet::testing
