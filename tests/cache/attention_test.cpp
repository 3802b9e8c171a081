// Both caches, and so the attention kernels, against the textbook formula.
#include <numeric>

#include "cache/float_cache.h"
#include "cache/int8_cache.h"
#include "support/numbers.h"
#include "support/paths.h"

namespace kinglet::testing {
namespace {

constexpr int kSlots = 330;

struct Head {
  explicit Head(int head_size)
      : size(head_size),
        shape{1, 1, size, 1 / std::sqrt(static_cast<float>(size))},
        keys(normal_floats(kSlots * size, 1)),
        values(normal_floats(kSlots * size, 2)),
        queries(normal_floats(kSlots * size, 3, 2)),
        profile(cache::KeyProfile::floats(shape), 1.0F) {
    const int channels = graph::channels_of(shape);
    std::fill_n(profile.begin(), channels, 0.0F);
    profile[channels + 1] = 2;
    profile[2 * channels + 1] = 0.5F;
  }

  std::vector<float> expected(const std::vector<int>& positions) const {
    std::vector<float> out;
    for (const int position : positions) {
      std::vector<double> scores;
      for (int slot = 0; slot <= position; ++slot) {
        scores.push_back(shape.scale * std::inner_product(&keys[slot * size], &keys[slot * size] + size,
                                                          &queries[position * size], 0.0));
      }
      const double top = std::ranges::max(scores);
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - top);
      for (int channel = 0; channel < size; ++channel) {
        double sum = 0;
        for (int slot = 0; slot <= position; ++slot) sum += scores[slot] * values[slot * size + channel];
        out.push_back(static_cast<float>(sum / total));
      }
    }
    return out;
  }

  void fill(graph::AttentionState& state, int slots = kSlots) const {
    for (int slot = 0; slot < slots; ++slot) state.append(slot, 0, &keys[slot * size], &values[slot * size]);
  }

  std::vector<float> attend(const kernels::Kernels& path, const graph::AttentionState& state,
                            const std::vector<int>& positions) const {
    graph::Queries tile{};
    for (const int position : positions) {
      tile.positions[tile.count] = position;
      state.set_query(tile, tile.count++, &queries[position * size]);
    }
    const std::size_t stride = kernels::partial_floats(graph::channels_of(shape));
    std::vector<float> total(tile.count * stride);
    std::vector<float> next(total.size());
    state.attend(tile, 0, {total.data(), stride});
    if (positions.back() >= kernels::kSegmentSlots) state.attend(tile, 1, {next.data(), stride});
    std::vector<float> out(tile.count * size);
    for (int query = 0; query < tile.count; ++query) {
      if (positions[query] >= kernels::kSegmentSlots) {
        path.floats->merge_partials(&next[query * stride], graph::channels_of(shape), &total[query * stride]);
      }
      state.finish(&total[query * stride], &out[query * size]);
    }
    return out;
  }

  int size;
  graph::AttentionShape shape;
  std::vector<float> keys;
  std::vector<float> values;
  std::vector<float> queries;
  std::vector<float> profile;
};

const std::vector<int> kPositions = {0, 1, 15, 16, 63, 64, 65, 200, 255, 256, 257, 329};

KINGLET_ON_EVERY_PATH(Attention);

TEST_P(Attention, MatchesTheFormula) {
  for (const int size : {2, 40, 64, 256}) {
    const Head head(size);
    cache::FloatCache floats(path(), head.shape, kSlots);
    cache::Int8Cache bytes(path(), head.shape, kSlots, head.profile.data());
    head.fill(floats);
    head.fill(bytes);
    const std::vector<float> expected = head.expected(kPositions);
    EXPECT_LT(relative_error(head.attend(path(), floats, kPositions), expected), 1e-5) << size;
    EXPECT_LT(relative_error(head.attend(path(), bytes, kPositions), expected), 0.025) << size;
  }
}

TEST_P(Attention, IgnoresLaterSlotsAndOtherQueries) {
  const Head head(64);
  const auto check = [&](const auto& make) {
    auto whole = make();
    head.fill(whole);
    for (int count = 1; count <= kernels::kQueryTile; ++count) {
      const std::vector<int> positions(kPositions.begin(), kPositions.begin() + count);
      auto prefix = make();
      head.fill(prefix, positions.back() + 1);
      const std::vector<float> together = head.attend(path(), whole, positions);
      EXPECT_EQ(head.attend(path(), prefix, {positions.back()}),
                std::vector(together.end() - 64, together.end()))
          << count;
    }
  };
  check([&] { return cache::FloatCache(path(), head.shape, kSlots); });
  check([&] { return cache::Int8Cache(path(), head.shape, kSlots, head.profile.data()); });
}

TEST_P(Attention, CentringAbsorbsAHugeKeyBias) {
  Head head(64);
  for (int slot = 0; slot < kSlots; ++slot) head.keys[slot * 64 + 5] += 600;
  const auto error = [&] {
    cache::Int8Cache state(path(), head.shape, kSlots, head.profile.data());
    head.fill(state);
    return relative_error(head.attend(path(), state, kPositions), head.expected(kPositions));
  };
  EXPECT_GT(error(), 0.1);
  head.profile[5] = -600;
  EXPECT_LT(error(), 0.025);
}

}  // namespace
}  // namespace kinglet::testing
