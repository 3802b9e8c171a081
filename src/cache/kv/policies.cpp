// The built-in eviction policies. They use only the public CachePolicy interface, as an app's own would.
#include <algorithm>
#include <array>
#include <bit>

#include "kinglet/cache.h"

namespace kinglet {
namespace {

// Approximate percentile ranks from a histogram: sorting would cost more than all the rest of compression.
class Ranks {
 public:
  static constexpr int kBins = 1024;

  // Values must be scaled to the range from 0 to kBins.
  void add(float place) { ++below_[bin_of(place) + 1]; }
  void finish() {
    for (int bin = 1; bin <= kBins; ++bin) below_[bin] += below_[bin - 1];
  }
  float of(float place) const {
    const int bin = bin_of(place);
    const float within = std::clamp(place - static_cast<float>(bin), 0.0F, 1.0F);
    return (below_[bin] + within * (below_[bin + 1] - below_[bin])) / below_[kBins];
  }

 private:
  static int bin_of(float place) { return std::clamp(static_cast<int>(place), 0, kBins - 1); }

  std::array<float, kBins + 1> below_{};
};

// A piecewise linear log2, with `bins` bins for each doubling from 2^`min_exponent` on.
float place_of(float number, int least, float bins) {
  return (static_cast<float>(std::bit_cast<std::int32_t>(number)) / (1 << 23) -
          static_cast<float>(127 + least)) *
         bins;
}

// Keeps a slot that gets much attention or has an unusual key: a fact may go unused until it is asked for.
class Merging final : public CachePolicy {
 public:
  explicit Merging(const Traits& traits) : traits_(traits) {}

  Traits traits() const noexcept override { return traits_; }

  void rank(const CacheSlots& slots, std::span<float> worth) const noexcept override {
    const auto count = static_cast<int>(worth.size());
    const auto place_of_novelty = [&](int slot) { return place_of(slots.novelty[slot], -4, 128); };
    Ranks by_use;
    Ranks by_novelty;
    for (int slot = 0; slot < count; ++slot) {
      float around = 0;  // a word or a number spans several tokens
      for (int other = slot - 2; other <= slot + 2; ++other)
        around += slots.attention[std::clamp(other, 0, count - 1)];
      worth[slot] = place_of(around, -34, 24);
      by_use.add(worth[slot]);
      by_novelty.add(place_of_novelty(slot));
    }
    by_use.finish();
    by_novelty.finish();
    // Far slots get at most an eighth, or a long chat's most unusual keys would crowd out all later ones.
    const float far_penalty = slots.positions[count / 8] < 0 ? 1 : 0;
    const int newest_third = slots.tokens - count / 3;
    for (int slot = 0; slot < count; ++slot) {
      worth[slot] = slots.positions[slot] >= newest_third
                        ? static_cast<float>(2 + slot)
                        : std::max(by_use.of(worth[slot]), by_novelty.of(place_of_novelty(slot)));
      if (slots.positions[slot] < 0) worth[slot] -= far_penalty;
    }
  }

 private:
  Traits traits_;
};

// Ranks all slots equally, so the oldest are evicted.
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
  static const Merging kPolicy({.key_bits = 4, .value_bits = 3, .merges = true, .favours_heads = true});
  return unowned(kPolicy);
}

std::shared_ptr<const CachePolicy> CachePolicy::merge() noexcept {
  static const Merging kPolicy({.merges = true, .favours_heads = true});
  return unowned(kPolicy);
}

std::shared_ptr<const CachePolicy> CachePolicy::window() noexcept {
  static const Unranked kPolicy;
  return unowned(kPolicy);
}

// The library recognizes this policy by its address, and never asks it to rank.
std::shared_ptr<const CachePolicy> CachePolicy::full() noexcept {
  static const Unranked kPolicy;
  return unowned(kPolicy);
}

}  // namespace kinglet
