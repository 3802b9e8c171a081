#include "cache/hybrid_cache.h"

#include <cstring>
#include <utility>

namespace kinglet::cache {
namespace {

constexpr std::string_view kLayoutSection = "cache.extents";
constexpr std::string_view kRingsSection = "cache.rings";
constexpr std::string_view kCheckpointSection = "cache.checkpoint";

// When the rings must restart in the middle of the text, this many tokens are replayed to fill them.
constexpr int kWarmingTokens = 2048;

}  // namespace

struct HybridCache::Layout {
  Extent live;
  Extent checkpoint;
  std::int32_t reply_from;
  std::int32_t has_floats;
};

HybridCache::HybridCache(CacheConfig design, std::unique_ptr<Cache> global)
    : design_(std::move(design)), global_(std::move(global)), checkpoint_bytes_(own_bytes(design_) / 2) {
  for (int layer = 0; layer < design_.graph->layer_count(); ++layer) {
    if (design_.graph->layers[layer].keeps_all()) continue;
    global_->states()[layer] = make_ring(design_, layer);
    rings_.push_back(dynamic_cast<Ring*>(global_->states()[layer].get()));
  }
}

std::uint64_t HybridCache::own_bytes(const CacheConfig& design) {
  std::uint64_t bytes = 0;
  for (int layer = 0; layer < design.graph->layer_count(); ++layer)
    bytes += design.graph->layers[layer].keeps_all() ? 0 : 2 * ring_bytes(design, layer);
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

CacheStatus HybridCache::status() const {
  CacheStatus status = global_->status();
  status.budget += own_bytes(design_);
  status.bytes += bytes_at(live_.length) + bytes_at(checkpoint_.length);
  return status;
}

Compression HybridCache::compression() const {
  Compression lost = global_->compression();
  if (lost.budget > 0) lost.budget += own_bytes(design_);
  return lost;
}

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

void HybridCache::cut(int length) {
  for (Ring* ring : rings_) {
    const int capacity = ring->shape().capacity;
    for (int position = std::max(length, live_.length - capacity); position < live_.length; ++position)
      ring->wipe(position % capacity);
  }
  live_.length = length;
}

void HybridCache::forget_checkpoint() {
  std::fill_n(checkpoint_bytes_.as<std::byte>(), bytes_at(checkpoint_.length), std::byte{});
  checkpoint_ = {};
}

int HybridCache::make_room() {
  if (!checkpoint_.covers(reply_from_) && reply_from_ > 0 && live_.covers(reply_from_)) {
    forget_checkpoint();
    copy_out(checkpoint_bytes_.as<std::byte>());
    checkpoint_ = live_;
  }
  int room = global_->make_room();
  for (const Ring* ring : rings_) room = std::min(room, ring->shape().capacity - ring->shape().reach);
  return room;
}

void HybridCache::extend(int count) {
  global_->extend(count);
  live_.length += count;
  for (Ring* ring : rings_) {
    ring->prepare(live_.length - count, live_.length);
    const int oldest = live_.length - ring->shape().capacity;
    if (oldest > live_.start) live_.earliest = std::max(live_.earliest, oldest + ring->shape().reach);
  }
}

void HybridCache::retract(int count) {
  global_->retract(count);
  cut(live_.length - count);
}

void HybridCache::mark_reply(int first) {
  global_->mark_reply(first);
  reply_from_ = first;
}

int HybridCache::rewind(int length) {
  if (length < reply_from_) reply_from_ = 0;
  const int wanted = std::min(length, live_.length);
  return follow(global_->rewind(length), wanted);
}

int HybridCache::pin(int count) {
  const int kept = global_->pin(count);
  return follow(kept, kept);
}

int HybridCache::skip_towards(int length) {
  const int first = global_->skip_towards(length);
  if (first == live_.length) return first;
  forget_checkpoint();
  set_extent({first, first, first});  // the replay will fill the rings
  return first;
}

// Brings the rings to the length that the full-attention layers kept, or rewinds both to an earlier one.
int HybridCache::follow(int kept, int wanted) {
  const int trained = design_.graph->trained_context;
  while (!live_.covers(kept)) {
    const int earlier = kept >= checkpoint_.earliest ? std::min(kept, checkpoint_.length) : 0;
    if (earlier == 0 && kept < wanted && global_->status().compressed) {  // the replay will fill them
      set_extent({kept, kept, kept});
    } else if (wanted - earlier > trained) {  // too many tokens to replay
      if (const int warm = wanted - std::min(kWarmingTokens, trained / 2); kept > warm)
        kept = global_->rewind(warm);
      set_extent({kept, kept, kept});
    } else if (earlier < kept) {
      kept = global_->rewind(earlier);
    } else if (kept == 0) {
      set_extent({});
    } else {
      copy_in(checkpoint_, checkpoint_bytes_.as<std::byte>());
    }
  }
  cut(kept);
  if (checkpoint_.length > kept) forget_checkpoint();
  return kept;
}

// The caller may choose any shorter length, so the rings must reach back to the first token.
int HybridCache::can_adopt(const Cache& other) const {
  const auto* peer = dynamic_cast<const HybridCache*>(&other);
  return peer == nullptr || peer->live_.earliest > 0 ? 0 : global_->can_adopt(*peer->global_);
}

void HybridCache::copy_from(const HybridCache& other) {
  forget_checkpoint();
  other.copy_out(checkpoint_bytes_.as<std::byte>());
  checkpoint_ = other.live_;
  copy_in(checkpoint_, checkpoint_bytes_.as<std::byte>());
  forget_checkpoint();
}

void HybridCache::adopt(const Cache& other, int length) {
  const auto& peer = static_cast<const HybridCache&>(other);
  global_->adopt(*peer.global_, length);
  copy_from(peer);
  cut(length);
}

std::unique_ptr<Cache> HybridCache::clone(std::uint64_t bytes) const {
  auto copy = std::make_unique<HybridCache>(design_, global_->clone(bytes - own_bytes(design_)));
  copy->copy_from(*this);
  std::copy_n(checkpoint_bytes_.as<std::byte>(), bytes_at(checkpoint_.length),
              copy->checkpoint_bytes_.as<std::byte>());
  copy->checkpoint_ = checkpoint_;
  copy->reply_from_ = reply_from_;
  return copy;
}

std::unique_ptr<Cache> HybridCache::branch(int tokens) const {
  auto branch = std::make_unique<HybridCache>(design_, global_->branch(tokens));
  branch->copy_from(*this);
  return branch;
}

void HybridCache::save(format::ContainerWriter& file) const {
  global_->save(file);
  const Layout layout = {live_, checkpoint_, reply_from_, design_.is_full() ? 1 : 0};
  file.add(kLayoutSection, std::span(&layout, 1));
  file.begin(kRingsSection);
  for_each_run(live_.length, [&](std::span<std::byte> run) { file.append(run); });
  file.add(kCheckpointSection, checkpoint_bytes_.bytes().first(bytes_at(checkpoint_.length)));
}

bool HybridCache::load(const format::Container& file, int length, int pinned, FunctionRef<void(Bytes)> read) {
  const auto require = [&](bool sound) {
    if (!sound) file.fail_damaged("its cache is malformed");
  };
  const auto bytes_of = [&](std::string_view section, const Extent& extent) {
    const Bytes bytes = file.unchecked(file.section(section));
    require(extent.start >= 0 && extent.start <= extent.earliest && extent.covers(extent.length) &&
            extent.length <= length && bytes.size() == bytes_at(extent.length));
    return bytes;
  };
  Layout layout{};
  const Bytes described = file.unchecked(file.section(kLayoutSection));
  require(described.size() == sizeof layout);
  std::memcpy(&layout, described.data(), sizeof layout);
  if ((layout.has_floats != 0) != design_.is_full()) return false;
  require(layout.live.length == length && layout.reply_from >= 0);
  const Bytes rings = bytes_of(kRingsSection, layout.live);
  const Bytes checkpoint = bytes_of(kCheckpointSection, layout.checkpoint);
  if (!global_->load(file, length, pinned, read)) return false;
  copy_in(layout.live, rings.data());
  if (read) read(rings);
  forget_checkpoint();
  std::ranges::copy(checkpoint, checkpoint_bytes_.as<std::byte>());
  if (read) read(checkpoint);
  checkpoint_ = layout.checkpoint;
  reply_from_ = layout.reply_from;
  return true;
}

}  // namespace kinglet::cache
