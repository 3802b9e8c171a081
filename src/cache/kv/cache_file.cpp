#include "cache/kv/cache_file.h"

#include <algorithm>
#include <cstring>

namespace kinglet::cache {
namespace {

using kernels::blocks_for;

constexpr std::string_view kLayoutSection = "cache.layout";
constexpr std::string_view kLowestBudgetSection = "cache.lowest_budget";
constexpr std::string_view kBitWidthsSection = "cache.widths";
constexpr std::string_view kHeadsSection = "cache.heads";
constexpr std::string_view kMalformed = "its cache is malformed";

struct SavedLayout {
  std::uint64_t bytes;
  PositionMap position_map;
};

static_assert(sizeof(SavedLayout) == 72 && std::has_unique_object_representations_v<SavedLayout>);

bool is_valid(const PositionMap& position_map, const CacheLayout& layout) {
  const auto within = [](std::int64_t value, std::int64_t min_value, std::int64_t max_value) {
    return value >= min_value && value <= max_value;
  };
  const int length = position_map.length;
  const auto is_sample = [&](int position) {
    return position == 0 || (within(position, 0, length - 1) && is_sampled(position));
  };
  return within(position_map.sinks, kMinSinks, layout.trained_context) &&
         within(position_map.aged, 0, std::max(length - position_map.sinks, 0)) &&
         within(position_map.near_from, 0, position_map.is_compressed() ? position_map.recent_from() : 0) &&
         position_map.near_from % layout.rope_block_size == 0 &&
         length - position_map.near_from <= layout.trained_context &&
         within(position_map.reply_from, 0, INT32_MAX) &&
         (position_map.is_compressed() ? position_map.exact_rewind_from >= position_map.recent_from()
                                       : position_map.exact_rewind_from == 0) &&
         within(position_map.intact_from, 0, position_map.recent_from()) &&
         position_map.recent_slots() <= layout.trained_context &&
         within(position_map.recent_blocks, std::max(blocks_for(position_map.recent_slots()), 1),
                blocks_for(layout.trained_context)) &&
         std::ranges::all_of(position_map.samples, is_sample);
}

// A head's near slots must be in order of position, after the sinks and before the recent slots.
bool has_valid_slots(const Head& head, const PositionMap& position_map, const CacheLayout& layout) {
  const std::span ends(head.run_ends(), layout.rope_blocks + 1);
  int last = position_map.sinks - 1;
  for (int run = 0; run < layout.rope_blocks; ++run) {
    for (int slot = ends[run]; slot < ends[run + 1]; ++slot) {
      const int offset = head.slot_field(SlotField::kOffset)[slot];
      const int position = position_map.near_from + run * layout.rope_block_size + offset;
      if (offset >= layout.rope_block_size || position <= last) return false;
      last = position;
    }
  }
  return last < position_map.recent_from() && (head.far_slots() == 0 || position_map.is_capped());
}

}  // namespace

void save_heads(format::ContainerWriter& file, const PositionMap& position_map, std::span<const Head> heads,
                std::uint64_t bytes, std::uint64_t compressed_under) {
  const SavedLayout stored{bytes, position_map};
  file.add(kLayoutSection, std::span(&stored, 1));
  if (compressed_under > 0) file.add(kLowestBudgetSection, std::span(&compressed_under, 1));
  file.begin(kBitWidthsSection);
  for (const Head& head : heads) {
    file.append(std::array{static_cast<std::byte>(head.shape.key_bits),
                           static_cast<std::byte>(head.shape.value_bits)});
  }
  file.begin(kHeadsSection);
  const auto blocks = static_cast<std::size_t>(blocks_for(position_map.recent_slots()));
  for (const Head& head : heads) {
    const Tier recent = head.recent();
    file.append(std::as_bytes(std::span(head.data, recent.keys + blocks * recent.key_bytes())));
    file.append(std::as_bytes(std::span(recent.values, blocks * recent.value_bytes())));
  }
}

std::optional<SavedHeads> read_heads(const format::Container& file, const CacheLayout& layout, int length) {
  if (!file.contains(kLayoutSection)) return std::nullopt;
  const auto require = [&](bool valid) {
    if (!valid) file.fail_damaged(kMalformed);
  };
  const auto stored = file.checked_value<SavedLayout>(kLayoutSection, kMalformed);
  require(stored.position_map.length == length && is_valid(stored.position_map, layout));
  const Bytes bit_widths = file.unchecked(file.section(kBitWidthsSection));
  require(bit_widths.size() == 2 * layout.heads.size() && std::ranges::all_of(bit_widths, [](std::byte bits) {
            return is_bit_width(static_cast<int>(bits));
          }));

  SavedHeads saved{stored.position_map, {}, stored.bytes};
  if (stored.position_map.is_compressed()) {
    saved.compressed_under = stored.bytes;
    if (file.contains(kLowestBudgetSection))
      saved.compressed_under = file.checked_value<std::uint64_t>(kLowestBudgetSection, kMalformed);
    require(saved.compressed_under > 0);
  }
  Bytes rest = file.unchecked(file.section(kHeadsSection));
  for (const HeadShape& shape : layout.heads) {
    require(rest.size() >= shape.header_bytes());
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): one kind of view serves reading and writing
    Head head{const_cast<std::uint8_t*>(reinterpret_cast<const std::uint8_t*>(rest.data())), shape};
    require(head.far_slots() >= 0 &&
            std::is_sorted(head.run_ends(), head.run_ends() + layout.rope_blocks + 1) &&
            head.old_slots() <= layout.trained_context);
    head.shape.key_bits = static_cast<int>(bit_widths[2 * saved.heads.size()]);
    head.shape.value_bits = static_cast<int>(bit_widths[2 * saved.heads.size() + 1]);
    head.shape.old_blocks = blocks_for(head.old_slots());
    head.shape.recent_blocks = blocks_for(stored.position_map.recent_slots());
    require(rest.size() >= head.shape.bytes() && has_valid_slots(head, stored.position_map, layout));
    rest = rest.subspan(head.shape.bytes());
    saved.heads.push_back(head);
  }
  require(rest.empty());
  return saved;
}

}  // namespace kinglet::cache
