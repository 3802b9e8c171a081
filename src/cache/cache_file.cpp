#include "cache/cache_file.h"

#include <algorithm>
#include <cstring>

namespace kinglet::cache {
namespace {

using kernels::blocks_for;

constexpr std::string_view kLayoutSection = "cache.layout";
constexpr std::string_view kLowestBudgetSection = "cache.lowest_budget";
constexpr std::string_view kWidthsSection = "cache.widths";
constexpr std::string_view kHeadsSection = "cache.heads";

struct Layout {
  std::uint64_t bytes;
  Timeline timeline;
};

static_assert(sizeof(Layout) == 72 && std::has_unique_object_representations_v<Layout>);

bool is_sound(const Timeline& timeline, const Geometry& geometry) {
  const auto within = [](std::int64_t value, std::int64_t least, std::int64_t most) {
    return value >= least && value <= most;
  };
  const int length = timeline.length;
  const auto is_sample = [&](int position) {
    return position == 0 || (within(position, 0, length - 1) && is_sampled(position));
  };
  return within(timeline.pinned, kLeastPinned, geometry.trained) &&
         within(timeline.aged, 0, std::max(length - timeline.pinned, 0)) &&
         within(timeline.near_from, 0, timeline.is_compressed() ? timeline.recent_from() : 0) &&
         timeline.near_from % geometry.epoch == 0 && length - timeline.near_from <= geometry.trained &&
         within(timeline.reply_from, 0, INT32_MAX) &&
         (timeline.is_compressed() ? timeline.settled >= timeline.recent_from() : timeline.settled == 0) &&
         within(timeline.whole_from, 0, timeline.recent_from()) &&
         timeline.recent_slots() <= geometry.trained &&
         within(timeline.recent_blocks, std::max(blocks_for(timeline.recent_slots()), 1),
                blocks_for(geometry.trained)) &&
         std::ranges::all_of(timeline.samples, is_sample);
}

// Its near slots must stand in order, between the pinned tokens and the recent.
bool has_sound_slots(const Head& head, const Timeline& timeline, const Geometry& geometry) {
  const std::span ends(head.run_ends(), geometry.epochs + 1);
  int last = timeline.pinned - 1;
  for (int run = 0; run < geometry.epochs; ++run) {
    for (int slot = ends[run]; slot < ends[run + 1]; ++slot) {
      const int offset = head.notes(Note::kOffset)[slot];
      const int position = timeline.near_from + run * geometry.epoch + offset;
      if (offset >= geometry.epoch || position <= last) return false;
      last = position;
    }
  }
  return last < timeline.recent_from() && (head.far_slots() == 0 || timeline.is_capped());
}

}  // namespace

void save_heads(format::ContainerWriter& file, const Timeline& timeline, std::span<const Head> heads,
                std::uint64_t bytes, std::uint64_t compressed_under) {
  const Layout layout{bytes, timeline};
  file.add(kLayoutSection, std::span(&layout, 1));
  if (compressed_under > 0) file.add(kLowestBudgetSection, std::span(&compressed_under, 1));
  file.begin(kWidthsSection);
  for (const Head& head : heads) {
    file.append(std::array{static_cast<std::byte>(head.shape.key_bits),
                           static_cast<std::byte>(head.shape.value_bits)});
  }
  file.begin(kHeadsSection);
  const auto blocks = static_cast<std::size_t>(blocks_for(timeline.recent_slots()));
  for (const Head& head : heads) {
    const Tier recent = head.recent();
    file.append(std::as_bytes(std::span(head.data, recent.keys + blocks * recent.key_bytes())));
    file.append(std::as_bytes(std::span(recent.values, blocks * recent.value_bytes())));
  }
}

std::optional<SavedHeads> read_heads(const format::Container& file, const Geometry& geometry, int length) {
  if (!file.contains(kLayoutSection)) return std::nullopt;
  const auto require = [&](bool sound) {
    if (!sound) file.fail_damaged("its cache is malformed");
  };
  Layout layout{};
  const Bytes described = file.unchecked(file.section(kLayoutSection));
  require(described.size() == sizeof layout);
  std::memcpy(&layout, described.data(), sizeof layout);
  require(layout.timeline.length == length && is_sound(layout.timeline, geometry));
  const Bytes widths = file.unchecked(file.section(kWidthsSection));
  require(widths.size() == 2 * geometry.heads.size() &&
          std::ranges::all_of(widths, [](std::byte bits) { return is_width(static_cast<int>(bits)); }));

  SavedHeads saved{layout.timeline, {}, layout.bytes};
  if (layout.timeline.is_compressed()) {
    saved.compressed_under = layout.bytes;
    if (file.contains(kLowestBudgetSection)) {
      const Bytes lowest = file.unchecked(file.section(kLowestBudgetSection));
      require(lowest.size() == sizeof saved.compressed_under);
      std::memcpy(&saved.compressed_under, lowest.data(), lowest.size());
    }
    require(saved.compressed_under > 0);
  }
  Bytes rest = file.unchecked(file.section(kHeadsSection));
  for (const HeadShape& shape : geometry.heads) {
    require(rest.size() >= shape.header_bytes());
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): one kind of view serves reading and writing
    Head head{const_cast<std::uint8_t*>(reinterpret_cast<const std::uint8_t*>(rest.data())), shape};
    require(head.far_slots() >= 0 && std::is_sorted(head.run_ends(), head.run_ends() + geometry.epochs + 1) &&
            head.old_slots() <= geometry.trained);
    head.shape.key_bits = static_cast<int>(widths[2 * saved.heads.size()]);
    head.shape.value_bits = static_cast<int>(widths[2 * saved.heads.size() + 1]);
    head.shape.old_blocks = blocks_for(head.old_slots());
    head.shape.recent_blocks = blocks_for(layout.timeline.recent_slots());
    require(rest.size() >= head.shape.bytes() && has_sound_slots(head, layout.timeline, geometry));
    rest = rest.subspan(head.shape.bytes());
    saved.heads.push_back(head);
  }
  require(rest.empty());
  return saved;
}

}  // namespace kinglet::cache
