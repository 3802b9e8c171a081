#include "cache/hybrid_cache.h"

#include <cstring>
#include <utility>

namespace kinglet::cache {
namespace {

constexpr std::string_view kLayoutSection = "cache.extents";
constexpr std::string_view kRingsSection = "cache.rings";
constexpr std::string_view kSnapshotSection = "cache.checkpoint";

// When the rings must restart in the middle of the text, this many tokens are replayed to fill them.
constexpr int kWarmupTokens = 2048;

}  // namespace

struct HybridCache::SavedExtents {
  Extent live;
  Extent snapshot;
  std::int32_t reply_from;
  std::int32_t has_floats;
};

HybridCache::HybridCache(CacheConfig config, std::unique_ptr<Cache> inner)
    : CacheWrapper(std::move(config), std::move(inner)), snapshot_bytes_(own_bytes(config_) / 2) {
  for (int layer = 0; layer < config_.graph->layer_count(); ++layer) {
    if (!config_.graph->layers[layer].has_ring()) continue;
    inner_->states()[layer] = make_ring(config_, layer);
    rings_.push_back(dynamic_cast<Ring*>(inner_->states()[layer].get()));
  }
}

std::uint64_t HybridCache::own_bytes(const CacheConfig& config) {
  std::uint64_t bytes = 0;
  for (int layer = 0; layer < config.graph->layer_count(); ++layer)
    bytes += config.graph->layers[layer].has_ring() ? 2 * ring_bytes(config, layer) : 0;
  return bytes;
}

void HybridCache::for_each_run(int length, FunctionRef<void(std::span<std::byte>)> body) const {
  for (const Ring* ring : rings_) ring->for_each_run(std::min(length, ring->shape().capacity), body);
}

std::size_t HybridCache::bytes_at(int length) const {
  std::size_t bytes = 0;
  for_each_run(length, [&](std::span<std::byte> run) { bytes += run.size(); });
  return bytes;
}

std::uint64_t HybridCache::used_bytes() const { return bytes_at(live_.length) + bytes_at(snapshot_.length); }

void HybridCache::copy_out(std::byte* out) const {
  for_each_run(live_.length, [&](std::span<std::byte> run) { out = std::ranges::copy(run, out).out; });
}

void HybridCache::copy_in(const Extent& extent, const std::byte* bytes) {
  set_extent(extent);
  for_each_run(extent.length, [&](std::span<std::byte> run) {
    std::copy_n(std::exchange(bytes, bytes + run.size()), run.size(), run.begin());
  });
}

// Leaves the rings full of zeros.
void HybridCache::set_extent(const Extent& extent) {
  for_each_run(live_.length, [](std::span<std::byte> run) { std::ranges::fill(run, std::byte{}); });
  live_ = extent;
  for (Ring* ring : rings_) {
    ring->start_at(extent.start);
    ring->prepare(std::max(extent.length - ring->shape().capacity, 0), extent.length);
  }
}

void HybridCache::truncate(int length) {
  for (Ring* ring : rings_) {
    const int capacity = ring->shape().capacity;
    for (int position = std::max(length, live_.length - capacity); position < live_.length; ++position)
      ring->wipe(position % capacity);
  }
  live_.length = length;
}

void HybridCache::clear_snapshot() {
  std::fill_n(snapshot_bytes_.as<std::byte>(), bytes_at(snapshot_.length), std::byte{});
  snapshot_ = {};
}

int HybridCache::make_room() {
  if (!snapshot_.covers(reply_from_) && reply_from_ > 0 && live_.covers(reply_from_)) {
    clear_snapshot();
    copy_out(snapshot_bytes_.as<std::byte>());
    snapshot_ = live_;
  }
  int room = inner_->make_room();
  for (const Ring* ring : rings_) room = std::min(room, ring->shape().capacity - ring->shape().lookback);
  return room;
}

void HybridCache::extend(int count) {
  inner_->extend(count);
  live_.length += count;
  for (Ring* ring : rings_) {
    ring->prepare(live_.length - count, live_.length);
    const int oldest = live_.length - ring->shape().capacity;
    if (oldest > live_.start) live_.earliest = std::max(live_.earliest, oldest + ring->shape().lookback);
  }
}

void HybridCache::retract(int count) {
  inner_->retract(count);
  truncate(live_.length - count);
}

void HybridCache::mark_reply(int first) {
  inner_->mark_reply(first);
  reply_from_ = first;
}

int HybridCache::rewind(int length) {
  if (length < reply_from_) reply_from_ = 0;
  const int wanted = std::min(length, live_.length);
  return sync_rings(inner_->rewind(length), wanted);
}

int HybridCache::set_sinks(int count) {
  const int kept = inner_->set_sinks(count);
  return sync_rings(kept, kept);
}

int HybridCache::fast_forward(int length) {
  const int first = inner_->fast_forward(length);
  if (first == live_.length) return first;
  clear_snapshot();
  set_extent({first, first, first});  // the replay will fill the rings
  return first;
}

// Brings the rings to the length that the full-attention layers kept, or rewinds both to an earlier one.
int HybridCache::sync_rings(int kept, int wanted) {
  const int trained_context = config_.graph->trained_context;
  while (!live_.covers(kept)) {
    const int earlier = kept >= snapshot_.earliest ? std::min(kept, snapshot_.length) : 0;
    if (earlier == 0 && kept < wanted && inner_->status().compressed) {  // the replay will fill them
      set_extent({kept, kept, kept});
    } else if (wanted - earlier > trained_context) {  // too many tokens to replay
      if (const int warmup_start = wanted - std::min(kWarmupTokens, trained_context / 2); kept > warmup_start)
        kept = inner_->rewind(warmup_start);
      set_extent({kept, kept, kept});
    } else if (earlier < kept) {
      kept = inner_->rewind(earlier);
    } else if (kept == 0) {
      set_extent({});
    } else {
      copy_in(snapshot_, snapshot_bytes_.as<std::byte>());
    }
  }
  truncate(kept);
  if (snapshot_.length > kept) clear_snapshot();
  return kept;
}

// Only while the rings still reach back to the first token.
int HybridCache::reusable_prefix(const Cache& other, int limit) const {
  const auto* peer = dynamic_cast<const HybridCache*>(&other);
  return peer == nullptr || peer->live_.earliest > 0 ? 0 : inner_->reusable_prefix(*peer->inner_, limit);
}

void HybridCache::copy_from(const HybridCache& other) {
  clear_snapshot();
  other.copy_out(snapshot_bytes_.as<std::byte>());
  snapshot_ = other.live_;
  copy_in(snapshot_, snapshot_bytes_.as<std::byte>());
  clear_snapshot();
}

void HybridCache::copy_prefix(const Cache& other, int length) {
  const auto& peer = static_cast<const HybridCache&>(other);
  inner_->copy_prefix(*peer.inner_, length);
  copy_from(peer);
  truncate(length);
}

std::unique_ptr<Cache> HybridCache::clone(std::uint64_t bytes) const {
  auto copy = std::make_unique<HybridCache>(config_, clone_inner(bytes));
  copy->copy_from(*this);
  std::copy_n(snapshot_bytes_.as<std::byte>(), bytes_at(snapshot_.length),
              copy->snapshot_bytes_.as<std::byte>());
  copy->snapshot_ = snapshot_;
  copy->reply_from_ = reply_from_;
  return copy;
}

std::unique_ptr<Cache> HybridCache::branch(int tokens) const {
  auto branch = std::make_unique<HybridCache>(config_, inner_->branch(tokens));
  branch->copy_from(*this);
  return branch;
}

void HybridCache::save(format::ContainerWriter& file) const {
  inner_->save(file);
  const SavedExtents layout = {live_, snapshot_, reply_from_, config_.is_full() ? 1 : 0};
  file.add(kLayoutSection, std::span(&layout, 1));
  file.begin(kRingsSection);
  for_each_run(live_.length, [&](std::span<std::byte> run) { file.append(run); });
  file.add(kSnapshotSection, snapshot_bytes_.bytes().first(bytes_at(snapshot_.length)));
}

bool HybridCache::load(const format::Container& file, int length, int sinks,
                       FunctionRef<void(Bytes)> on_consumed) {
  const auto require = [&](bool valid) {
    if (!valid) file.fail_damaged("its cache is malformed");
  };
  const auto bytes_of = [&](std::string_view section, const Extent& extent) {
    const Bytes bytes = file.unchecked(file.section(section));
    require(extent.start >= 0 && extent.start <= extent.earliest && extent.covers(extent.length) &&
            extent.length <= length && bytes.size() == bytes_at(extent.length));
    return bytes;
  };
  const auto layout = file.checked_value<SavedExtents>(kLayoutSection, "its cache is malformed");
  if ((layout.has_floats != 0) != config_.is_full()) return false;
  require(layout.live.length == length && layout.reply_from >= 0);
  const Bytes rings = bytes_of(kRingsSection, layout.live);
  const Bytes snapshot = bytes_of(kSnapshotSection, layout.snapshot);
  if (!inner_->load(file, length, sinks, on_consumed)) return false;
  copy_in(layout.live, rings.data());
  if (on_consumed) on_consumed(rings);
  clear_snapshot();
  std::ranges::copy(snapshot, snapshot_bytes_.as<std::byte>());
  if (on_consumed) on_consumed(snapshot);
  snapshot_ = layout.snapshot;
  reply_from_ = layout.reply_from;
  return true;
}

}  // namespace kinglet::cache
