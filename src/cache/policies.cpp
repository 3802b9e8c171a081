// The built-in policies. They use nothing that an app's own could not.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "cache/knob.h"
#include "kinglet/cache.h"

namespace kinglet {
namespace {

// What share of some numbers lies below each, by way of a histogram: sorting would cost more than all the
// rest of compressing.
class Ranks {
 public:
  static constexpr int kBins = 1024;

  // Numbers are given as places from 0 up to kBins.
  void add(float place) { ++below_[bin_of(place) + 1]; }
  void finish() {
    for (int bin = 1; bin <= kBins; ++bin) below_[bin] += below_[bin - 1];
  }
  float of(float place) const {
    const int bin = bin_of(place);
    return (below_[bin] + (place - static_cast<float>(bin)) * (below_[bin + 1] - below_[bin])) /
           below_[kBins];
  }

 private:
  static int bin_of(float place) { return std::clamp(static_cast<int>(place), 0, kBins - 1); }

  std::array<float, kBins + 1> below_{};
};

// About 24 times the logarithm, from 2^-34 on.
float place_of_attention(float attention) {
  return static_cast<float>(std::bit_cast<std::int32_t>(attention) - ((127 - 34) << 23)) *
         (24.0F / (1 << 23));
}

// A slot stays if it is much used, or if its key is unusual: a fact may lie unused until it is asked for.
class Merging final : public CachePolicy {
 public:
  explicit Merging(const Traits& traits) : traits_(traits) {}

  Traits traits() const noexcept override { return traits_; }

  void rank(const CacheSlots& slots, std::span<float> worth) const noexcept override {
    const auto count = static_cast<int>(worth.size());
    const int reach = (int)KNOB(SMOOTH, 2);
    const int novel_reach = (int)KNOB(NSMOOTH, 0);
    const auto novelty_of = [&](int slot) {
      float sum = 0;
      for (int other = slot - novel_reach; other <= slot + novel_reach; ++other)
        sum += slots.novelty[std::clamp(other, 0, count - 1)];
      return sum / (float)(2 * novel_reach + 1) * Ranks::kBins;
    };
    Ranks by_use;
    Ranks by_novelty;
    for (int slot = 0; slot < count; ++slot) {
      float sum = 0;
      for (int other = slot - reach; other <= slot + reach; ++other)
        sum += slots.attention[std::clamp(other, 0, count - 1)];
      worth[slot] = place_of_attention(sum);
      by_use.add(worth[slot]);
      by_novelty.add(novelty_of(slot));
    }
    by_use.finish();
    by_novelty.finish();
    const int newest = slots.tokens - (int)(KNOB(RECENT, 0.33) * (float)(count + 64));
    for (int slot = 0; slot < count; ++slot) {
      const float use = by_use.of(worth[slot]);
      const float novel = by_novelty.of(novelty_of(slot)) * KNOB(NOVEL, 1);
      worth[slot] = std::max(use, novel) + KNOB(BOTH, 0) * std::min(use, novel) +
                    KNOB(AGE, 0) * (float)slot / (float)count;
      if (slots.positions[slot] >= newest) worth[slot] = 10 + (float)slot;
    }
  }

 private:
  Traits traits_;
};

// Of equals, the oldest go.
class Unranked final : public CachePolicy {
 public:
  Traits traits() const noexcept override { return {}; }
  void rank(const CacheSlots& /*slots*/, std::span<float> worth) const noexcept override {
    std::ranges::fill(worth, 0.0F);
  }
};

std::shared_ptr<const CachePolicy> unowned(const CachePolicy& policy) {
  return {std::shared_ptr<void>(), &policy};
}

}  // namespace

std::shared_ptr<const CachePolicy> CachePolicy::tiered() noexcept {
  static const Merging kPolicy(
      {.key_bits = (int)KNOB(KBITS, 4), .value_bits = (int)KNOB(VBITS, 3), .merges = KNOB(MERGES, 1) > 0});
  return unowned(kPolicy);
}

std::shared_ptr<const CachePolicy> CachePolicy::merge() noexcept {
  static const Merging kPolicy({.merges = KNOB(MERGES, 1) > 0});
  return unowned(kPolicy);
}

std::shared_ptr<const CachePolicy> CachePolicy::window() noexcept {
  static const Unranked kPolicy;
  return unowned(kPolicy);
}

// The library knows it by its address, and never calls it.
std::shared_ptr<const CachePolicy> CachePolicy::full() noexcept {
  static const Unranked kPolicy;
  return unowned(kPolicy);
}

}  // namespace kinglet
