// Seeded random sequences of KV cache operations (feed, rewind, resize, copy, save), with every policy.
#include <cstring>
#include <random>

#include "base/pages.h"
#include "cache/rig.h"
#include "support/numbers.h"
#include "support/paths.h"
#include "support/support.h"

namespace kinglet::testing {
namespace {

constexpr format::FileKind kKind = {99, 1, "test file"};

class Saved {
 public:
  explicit Saved(const cache::Cache& cache) {
    format::ContainerWriter writer(folder_ / "saved", kKind);
    cache.save(writer);
    writer.commit();
    bytes = read_file(folder_ / "saved", UINT64_MAX);
  }

  // Does not verify the sections' checksums.
  bool load_into(cache::Cache& cache, int length, int sinks = cache::kMinSinks) const {
    return cache.load(format::Container(std::as_bytes(std::span(bytes)), "saved", kKind), length, sinks, {});
  }

  std::string bytes;

 private:
  TempFolder folder_;
};

class History {
 public:
  explicit History(unsigned seed)
      : random_(seed),
        rig_(tensor::choose_path(""),
             {.head_size = 32,
              .key_heads = seed % 2 == 0 ? 8 : 3,  // with eight, one head is favored
              .group = seed % 2 == 0 ? 1 : 2,
              .trained_context = pick(0, 1) == 0 ? 512 : 300,
              .context = pick(16, 300),
              .threads = pick(1, 2)},
             std::array{CachePolicy::tiered(), CachePolicy::merge(), CachePolicy::window()}[seed % 3]),
        sinks_(pick(cache::kMinSinks, pick(0, 1) == 0 ? 12 : rig_.config().max_sinks())),
        bytes_(any_bytes()),
        cache_(fresh()) {}

  void step() {
    switch (pick(0, 9)) {
      case 0:
      case 1:
        return rewind();
      case 2:
        return resize();
      case 3:
        return continue_with_copy(cache_->clone(bytes_));
      case 4: {
        auto restored = rig_.make(bytes_);
        ASSERT_TRUE(Saved(*cache_).load_into(*restored, cache_->length(), sinks_));
        return continue_with_copy(std::move(restored));
      }
      case 5:
        return adopt();
      default:
        feed();
    }
  }

 private:
  int pick(int min, int max) { return min + static_cast<int>(random_() % (max - min + 1)); }

  std::uint64_t any_bytes() {
    const std::uint64_t min = rig_.config().min_bytes(sinks_);
    return min + (rig_.config().max_bytes() - min) * pick(0, 8) / 8;
  }

  std::unique_ptr<cache::Cache> fresh() const {
    auto cache = rig_.make(bytes_);
    cache->set_sinks(sinks_);
    return cache;
  }

  std::vector<float> feed() {
    for (int count = pick(1, pick(0, 2) == 0 ? 400 : 40); count > 0; --count) tokens_.push_back(pick(1, 50));
    std::vector<float> outputs = rig_.feed(*cache_, tokens_, pick(1, 256));
    EXPECT_THAT(outputs, ::testing::Each(::testing::FloatNear(0, 10)));
    EXPECT_LE(cache_->status().bytes, bytes_);
    if (matches_fresh_) {
      EXPECT_EQ(outputs, rig_.feed(*fresh(), tokens_, pick(1, 256)));
    }
    return outputs;
  }

  void rewind() {
    tokens_.resize(std::max(0, cache_->length() - pick(0, pick(0, 1) == 0 ? 20 : cache_->length())));
    const auto length = static_cast<int>(tokens_.size());
    cache_->mark_reply(pick(0, 1) * length);
    const int left = cache_->rewind(length);
    EXPECT_LE(length - left, rig_.config().graph->trained_context);
    EXPECT_LE(left, length);
    EXPECT_GE(left, std::min(length, sinks_));
    matches_fresh_ = !cache_->status().compressed && (left <= sinks_ || matches_fresh_);
    feed();
  }

  // Sampled queries that an earlier rewind dropped may matter here, so only a restart matches a fresh cache.
  void resize() {
    bytes_ = any_bytes();
    const int length = cache_->length();
    cache_->resize(bytes_);
    EXPECT_EQ(cache_->length(), length);
    EXPECT_LE(cache_->status().bytes, bytes_);
    matches_fresh_ = length <= sinks_;
  }

  void continue_with_copy(std::unique_ptr<cache::Cache> copy) {
    const std::vector<float> outputs = feed();
    EXPECT_EQ(rig_.feed(*copy, tokens_), outputs);
    EXPECT_EQ(Saved(*copy).bytes, Saved(*cache_).bytes);
    cache_ = std::move(copy);
  }

  void adopt() {
    auto other = fresh();
    other->copy_prefix(*cache_, other->reusable_prefix(*cache_, cache_->length()));
    EXPECT_GE(other->length(), std::min(sinks_, cache_->length()));
    cache_ = std::move(other);
    matches_fresh_ = true;
    feed();
  }

  std::mt19937 random_;
  Rig rig_;
  int sinks_;
  std::uint64_t bytes_;
  std::unique_ptr<cache::Cache> cache_;
  std::vector<int> tokens_;
  bool matches_fresh_ = true;
};

TEST(CacheHistory, KeepsItsInvariants) {
  for (unsigned seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    History history(seed);
    for (int step = 0; step < 16 && !HasFailure(); ++step) history.step();
  }
}

// At every stage of compression, and whether or not the cache compressed while it held the secret.
TEST(CacheHistory, RewoundTokensAreNotSaved) {
  const Rig rig(tensor::choose_path(""), {.head_size = 32, .key_heads = 2, .trained_context = 512},
                CachePolicy::tiered());
  for (const int kept : {100, 170, 250, 440, 700}) {
    for (const int secret_tokens : {3, 40, 450}) {
      const auto saved_after = [&](int secret) {
        std::vector<int> tokens = iota_tokens(kept);
        tokens.resize(kept + secret_tokens, Rig::kLookup + secret);
        const auto cache = rig.make(rig.bytes_for(192));
        rig.feed(*cache, tokens);
        cache->rewind(kept);
        return Saved(*cache).bytes;
      };
      EXPECT_TRUE(saved_after(20) == saved_after(60)) << kept << " " << secret_tokens;
    }
  }
}

TEST(CacheHistory, LoadsUnderAnotherPolicyBudgetAndContext) {
  const Rig source(tensor::choose_path(""), {}, CachePolicy::tiered());
  const auto original = source.make(source.bytes_for(512));
  std::vector<int> tokens = iota_tokens(1200);
  source.feed(*original, tokens);
  const Saved saved(*original);
  tokens.push_back(Rig::kLookup + tokens[1100]);
  for (const int context : {300, 1024}) {
    Rig rig(tensor::choose_path(""), {.context = context}, CachePolicy::window());
    const auto cache = rig.make();
    ASSERT_TRUE(saved.load_into(*cache, 1200));
    rig.set_lookup_distance(100);
    const std::vector<float> outputs = rig.feed(*cache, tokens);
    EXPECT_LT(relative_error(std::span(outputs).first(64), rig.value(tokens[1100], 0)), 0.25) << context;
  }
  const Rig floats(tensor::choose_path(""), {}, CachePolicy::full());
  EXPECT_FALSE(saved.load_into(*floats.make(), 1200));
}

// A checksum guards against accidents, but anyone can compute one.
TEST(CacheHistory, AnyChangedWordIsRefusedOrHarmless) {
  const Rig rig(tensor::choose_path(""), {.head_size = 32, .trained_context = 256, .context = 200},
                CachePolicy::tiered());
  const auto original = rig.make();
  rig.feed(*original, iota_tokens(400));
  Saved saved(*original);
  const std::string whole = saved.bytes;
  int refused = 0;
  for (std::size_t at = 64; at < 384; at += 4) {
    for (const std::int32_t word : {-1, 0, 7, 199, 399, 0x7FFFFFFF}) {
      saved.bytes = whole;
      std::memcpy(&saved.bytes[at], &word, sizeof word);
      const auto cache = rig.make();
      const Result<bool> loaded = guarded([&] { return saved.load_into(*cache, 400); });
      if (loaded && *loaded) {
        rig.feed(*cache, iota_tokens(420));
        cache->rewind(330);
      } else {
        ++refused;
        EXPECT_EQ(cache->length(), 0);
      }
    }
  }
  EXPECT_GT(refused, 80);
}

}  // namespace
}  // namespace kinglet::testing
