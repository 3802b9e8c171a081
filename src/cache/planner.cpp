#include "cache/planner.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace kinglet::cache {
namespace {

using kernels::blocks_for;
using kernels::kBlockSlots;

constexpr int kLeastYoung = 48;      // the newest tokens that keep 8 bits, if there is room
constexpr double kLeastShare = 0.2;  // what a head gets besides its demand, of which the mean is 1
constexpr int kHeadsPerFavourite = 8;
constexpr double kLeastKept = 0.6;  // of the other heads' tokens, while a favourite has 8 bits

bool is_precise(const HeadShape& shape) { return shape.key_bits == 8 && shape.value_bits == 8; }

// The first `count` favourites keep 8 bits if they still have them. With no `heads`, all have.
void set_widths(const Geometry& geometry, std::span<const Head> heads, std::size_t count, Plan& plan) {
  for (HeadShape& shape : plan.shapes) {
    shape.key_bits = geometry.traits.key_bits;
    shape.value_bits = geometry.traits.value_bits;
  }
  for (const int head : std::span(plan.favourites).first(count)) {
    if (heads.empty() || is_precise(heads[head].shape))
      plan.shapes[head].key_bits = plan.shapes[head].value_bits = 8;
  }
}

int most_old_slots(std::span<const Head> heads) {
  return std::ranges::max(heads, {}, &Head::old_slots).old_slots();
}

std::uint64_t bytes_of(const Plan& plan) {
  std::uint64_t total = 0;
  for (const HeadShape& shape : plan.shapes) total += shape.bytes();
  return total;
}

// Gives each head old_slots(head), in as few blocks as hold them.
template <class Count>
void assign(Plan& plan, int recent_blocks, const Count& old_slots) {
  plan.timeline.recent_blocks = recent_blocks;
  for (std::size_t head = 0; head < plan.shapes.size(); ++head) {
    plan.old_slots[head] = old_slots(head);
    plan.shapes[head].old_blocks = blocks_for(plan.old_slots[head]);
    plan.shapes[head].recent_blocks = recent_blocks;
  }
}

// Compressing rewrites all that a cache holds, so a larger one does it less often. Passes end there too.
int step_for(int free_slots) {
  const auto quarter = static_cast<int>(std::bit_floor(static_cast<unsigned>(free_slots))) / 4;
  return std::clamp(quarter, std::clamp(free_slots / 2, 1, 16), 256);
}

// Each head gets blocks by its share, or as many as it can fill.
void share_blocks(const Geometry& geometry, std::uint64_t bytes, std::span<const Head> heads, int aging,
                  int most_slots, Plan& plan) {
  const auto all_of = [&](std::size_t head) { return std::min(heads[head].old_slots() + aging, most_slots); };
  const auto keeps_all = [&](std::size_t head) {
    return is_precise(plan.shapes[head]) && !is_precise(geometry.heads[head]);
  };
  const auto least_kept = static_cast<int>(kLeastKept * std::min(plan.timeline.aged, most_slots));
  for (std::size_t count = plan.favourites.size(); count > 0;) {
    assign(plan, plan.timeline.recent_blocks,
           [&](std::size_t head) { return keeps_all(head) ? all_of(head) : least_kept; });
    if (bytes_of(plan) <= bytes) break;
    set_widths(geometry, heads, --count, plan);
  }
  const auto fill_to = [&](double level) {
    assign(plan, plan.timeline.recent_blocks, [&](std::size_t head) {
      // The small last term settles ties, so that heads with equal shares need not all move at once.
      const double weight = plan.shares[head] * (1 + 1e-7 * static_cast<double>(head));
      const auto blocks =
          static_cast<int>(std::min<double>(level * weight + 0.5, blocks_for(geometry.context)));
      return keeps_all(head) ? all_of(head) : std::min(all_of(head), blocks * kBlockSlots);
    });
    return bytes_of(plan) <= bytes;
  };
  double low = 0;
  double high = blocks_for(geometry.context) / kLeastShare;
  for (int halving = 0; halving < 42; ++halving) (fill_to((low + high) / 2) ? low : high) = (low + high) / 2;
  fill_to(low);
}

}  // namespace

void Plan::share_by(std::span<const float> demands) {
  std::ranges::transform(demands, shares.begin(),
                         [](float demand) { return demand > 0 ? std::min(demand, 1.0F) : 0.0; });
  const double mean =
      std::accumulate(shares.begin(), shares.end(), 1e-30) / static_cast<double>(shares.size());
  for (double& share : shares) share = kLeastShare + share / mean;
  favourites.resize(shares.size());
  std::iota(favourites.begin(), favourites.end(), 0);
  std::ranges::sort(favourites, {}, [&](int head) { return std::pair(-shares[head], head); });
  favourites.resize(shares.size() / kHeadsPerFavourite);
}

int full_at(const Geometry& geometry, const Timeline& timeline, std::span<const Head> heads) {
  const int recent_slots =
      std::min(timeline.recent_blocks * kBlockSlots, geometry.context - most_old_slots(heads));
  return std::min(timeline.aged + recent_slots,
                  timeline.is_capped() ? timeline.near_from + geometry.reach : geometry.trained);
}

void plan_start(const Geometry& geometry, std::uint64_t bytes, const Timeline& now, int length, Plan& plan) {
  plan.timeline = {.length = length, .pinned = now.pinned, .reply_from = now.reply_from};
  set_widths(geometry, {}, plan.favourites.size(), plan);
  assign(plan, geometry.recent_blocks_within(bytes), [](std::size_t /*head*/) { return 0; });
}

void plan_cut(const Geometry& geometry, const Timeline& now, std::span<const Head> heads, int length,
              Plan& plan) {
  plan.timeline = now;
  plan.timeline.length = length;
  plan.timeline.aged = length - now.pinned;
  plan.timeline.whole_from = std::min(now.whole_from, length);
  plan.timeline.samples = {};
  set_widths(geometry, heads, plan.favourites.size(), plan);
  const int run = (length - now.near_from) / geometry.epoch;
  assign(plan, now.recent_blocks, [&](std::size_t index) {
    const Head& head = heads[index];
    const std::uint8_t* offsets = head.notes(Note::kOffset);
    const std::uint8_t* end = std::lower_bound(offsets + head.run_ends()[run],
                                               offsets + head.run_ends()[run + 1], length % geometry.epoch);
    return static_cast<int>(end - offsets);
  });
}

bool plan_same(const Geometry& geometry, std::uint64_t bytes, const Timeline& now,
               std::span<const Head> heads, Plan& plan) {
  plan.timeline = now;
  set_widths(geometry, heads, plan.favourites.size(), plan);
  const auto all = [&](std::size_t head) { return heads[head].old_slots(); };
  assign(plan, 0, all);
  const std::uint64_t taken = bytes_of(plan) - geometry.header_bytes;
  if (geometry.header_bytes + taken > bytes) return false;
  const int recent_blocks = geometry.recent_blocks_within(bytes - taken);
  assign(plan, recent_blocks, all);
  return now.recent_slots() <= recent_blocks * kBlockSlots &&
         now.recent_slots() + most_old_slots(heads) <= geometry.context &&
         most_old_slots(heads) <= geometry.most_old_blocks(bytes) * kBlockSlots;
}

void plan_room(const Geometry& geometry, std::uint64_t bytes, const Timeline& now,
               std::span<const Head> heads, Plan& plan) {
  const int most_blocks = geometry.recent_blocks_within(bytes);
  const int free_slots = std::min(most_blocks * kBlockSlots, geometry.context) - now.pinned;
  const int step = step_for(free_slots);
  const int young = std::min(kLeastYoung, free_slots / 4);
  const int least_blocks = std::min(blocks_for(now.pinned + young + step), most_blocks);

  plan.timeline = now;
  set_widths(geometry, heads, plan.favourites.size(), plan);
  if (now.is_capped() || now.length >= geometry.trained)
    plan.timeline.near_from =
        std::max(now.near_from, kernels::round_up(now.length + step - geometry.reach, geometry.epoch));
  int most_recent = std::min(now.recent_slots(), now.pinned + now.length - plan.timeline.near_from);
  // Slots must go whatever the bytes, so the policy needs some to choose from.
  if (now.recent_slots() + most_old_slots(heads) + step > geometry.context)
    most_recent = std::min(most_recent, now.pinned + (geometry.context - now.pinned - step) / 2);

  for (int blocks = std::clamp(blocks_for(most_recent + step), least_blocks, most_blocks);; --blocks) {
    const int recent = std::min(most_recent, blocks * kBlockSlots - step);
    const int aging = now.recent_slots() - recent;
    const int most_slots =
        std::min(geometry.context - step - recent, geometry.most_old_blocks(bytes) * kBlockSlots);
    plan.timeline.aged = now.aged + aging;
    plan.timeline.settled = plan.timeline.is_compressed() ? std::max(now.settled, now.length) : 0;
    assign(plan, blocks,
           [&](std::size_t head) { return std::min(heads[head].old_slots() + aging, most_slots); });
    if (bytes_of(plan) <= bytes) return;
    if (blocks == least_blocks) return share_blocks(geometry, bytes, heads, aging, most_slots, plan);
  }
}

}  // namespace kinglet::cache
