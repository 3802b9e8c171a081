// The built-in eviction policies. They use only the public CachePolicy interface, as an app's own would.
#include <algorithm>
#include <array>
#include <bit>

#include "kinglet/cache.h"

namespace kinglet {
namespace {

// Approximate percentile ranks from a histogram: sorting would cost more than all the rest of compression.
class Percentiles {
 public:
  static constexpr int kBins = 1024;

  // Values must be scaled to the range from 0 to kBins.
  void add(float scaled) { ++below_[bin_of(scaled) + 1]; }
  void finish() {
    for (int bin = 1; bin <= kBins; ++bin) below_[bin] += below_[bin - 1];
  }
  float of(float scaled) const {
    const int bin = bin_of(scaled);
    const float within = std::clamp(scaled - static_cast<float>(bin), 0.0F, 1.0F);
    return (below_[bin] + within * (below_[bin + 1] - below_[bin])) / below_[kBins];
  }

 private:
  static int bin_of(float scaled) { return std::clamp(static_cast<int>(scaled), 0, kBins - 1); }

  std::array<float, kBins + 1> below_{};
};

// A piecewise linear log2, with `bins` bins for each doubling from 2^`min_exponent` on.
float log_scale(float value, int min_exponent, float bins) {
  return (static_cast<float>(std::bit_cast<std::int32_t>(value)) / (1 << 23) -
          static_cast<float>(127 + min_exponent)) *
         bins;
}

// Keeps a slot that gets much attention or has an unusual key: a fact may go unused until it is asked for.
class MergingPolicy final : public CachePolicy {
 public:
  explicit MergingPolicy(const Traits& traits) : traits_(traits) {}

  Traits traits() const noexcept override { return traits_; }

  void rank(const CacheSlots& slots, std::span<float> worth) const noexcept override {
    const auto count = static_cast<int>(worth.size());
    const auto scaled_novelty = [&](int slot) { return log_scale(slots.novelty[slot], -4, 128); };
    Percentiles by_attention;
    Percentiles by_novelty;
    for (int slot = 0; slot < count; ++slot) {
      float pooled = 0;  // a word or a number spans several tokens
      for (int other = slot - 2; other <= slot + 2; ++other)
        pooled += slots.attention[std::clamp(other, 0, count - 1)];
      worth[slot] = log_scale(pooled, -34, 24);
      by_attention.add(worth[slot]);
      by_novelty.add(scaled_novelty(slot));
    }
    by_attention.finish();
    by_novelty.finish();
    // Far slots get at most an eighth, or a long chat's most unusual keys would crowd out all later ones.
    const float far_penalty = slots.positions[count / 8] < 0 ? 1 : 0;
    const int newest_third = slots.tokens - count / 3;
    for (int slot = 0; slot < count; ++slot) {
      worth[slot] = slots.positions[slot] >= newest_third
                        ? static_cast<float>(2 + slot)
                        : std::max(by_attention.of(worth[slot]), by_novelty.of(scaled_novelty(slot)));
      if (slots.positions[slot] < 0) worth[slot] -= far_penalty;
    }
  }

 private:
  Traits traits_;
};

// Ranks all slots equally, so the oldest are evicted.
class UnrankedPolicy final : public CachePolicy {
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
  static const MergingPolicy kPolicy({.key_bits = 4, .value_bits = 3, .merges = true, .favours_heads = true});
  return unowned(kPolicy);
}

std::shared_ptr<const CachePolicy> CachePolicy::merge() noexcept {
  static const MergingPolicy kPolicy({.merges = true, .favours_heads = true});
  return unowned(kPolicy);
}

std::shared_ptr<const CachePolicy> CachePolicy::window() noexcept {
  static const UnrankedPolicy kPolicy;
  return unowned(kPolicy);
}

// The library recognizes this policy by its address, and never asks it to rank.
std::shared_ptr<const CachePolicy> CachePolicy::full() noexcept {
  static const UnrankedPolicy kPolicy;
  return unowned(kPolicy);
}

}  // namespace kinglet
