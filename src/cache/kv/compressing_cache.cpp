#include "cache/kv/compressing_cache.h"

#include <cstring>
#include <utility>

#include "cache/kv/branch_cache.h"
#include "cache/kv/cache_file.h"
#include "cache/kv/compressor.h"

namespace kinglet::cache {
namespace {

using kernels::blocks_for;
using kernels::kBlockSlots;

// After truncating among merged slots, this many tokens are replayed to give every head its recent context.
constexpr int kMinReplayed = 256;

std::size_t displaced_bytes(const CacheLayout& layout) {
  std::size_t bytes = 0;
  for (const HeadShape& head : layout.heads) bytes += head.group * (sizeof(float) + head.channels);
  return bytes;
}

int max_slots(const CacheLayout& layout, std::uint64_t bytes) {
  return std::min(layout.context,
                  (layout.max_old_blocks(bytes) + layout.recent_blocks_within(bytes)) * kBlockSlots);
}

}  // namespace

CompressingCache::CompressingCache(CacheConfig design, std::uint64_t bytes)
    : design_(std::move(design)),
      layout_(design_),
      bytes_(bytes),
      heads_(layout_.heads.size()),
      memory_(bytes),
      scratch_(design_.workers->count() * compression_scratch_bytes(layout_, bytes)),
      layers_(design_, layout_, position_map_, heads_),
      plan_(layout_),
      offsets_(heads_.size()),
      displaced_(displaced_bytes(layout_)),
      whole_from_(heads_.size()) {
  std::vector<float> demands;
  demands.reserve(heads_.size());
  for (const QuantizedLayers::Owner& owner : layers_.owners) {
    const graph::AttentionShape& shape = design_.graph->layers[owner.layer].attention;
    demands.push_back(Codec(*design_.path, shape, design_.profiles[owner.layer], owner.head).demand());
  }
  if (layout_.traits.favours_heads) plan_.share_by(demands);
  plan_start(layout_, bytes, {}, 0, plan_);
  position_map_ = plan_.position_map;
  auto* next = memory_.as<std::uint8_t>();
  for (std::size_t index = 0; index < heads_.size(); next += heads_[index++].shape.bytes())
    heads_[index] = {next, plan_.shapes[index]};
}

std::uint64_t CompressingCache::bookkeeping_bytes(const graph::Graph& graph, const CacheLayout& layout) {
  constexpr std::size_t kBookkeepingPerHead = 256;
  return (graph.ropes.size() + 1) * RopeTable::bytes(layout) + layout.heads.size() * kBookkeepingPerHead +
         displaced_bytes(layout);
}

std::uint64_t CompressingCache::compression_scratch_bytes(const CacheLayout& layout, std::uint64_t bytes) {
  return CompressionScratch::bytes(layout, max_slots(layout, bytes));
}

CacheStatus CompressingCache::status() const {
  CacheStatus status{
      .budget = bytes_, .compressed = position_map_.is_compressed(), .merged = position_map_.whole_from > 0};
  for (const Head& head : heads_) {
    HeadShape used = head.shape;
    used.recent_blocks = blocks_for(position_map_.recent_slots());
    status.bytes += used.bytes();
  }
  return status;
}

int CompressingCache::make_room() {
  if (position_map_.length >= full_at(layout_, position_map_, heads_)) {
    if (design_.work != nullptr) design_.work->bytes += status().bytes;
    plan_room(layout_, bytes_, position_map_, heads_, plan_);
    rewrite(design_.workers->count());
    note_compression();
  }
  return full_at(layout_, position_map_, heads_) - position_map_.length;
}

void CompressingCache::extend(int count) {
  const int first = position_map_.length;
  position_map_.length += count;
  layers_.prepare(first, position_map_.length);
  for (int position = first; position < position_map_.length; ++position) {
    if (!is_sampled(position)) continue;
    displacer_ = count <= kSampleStride ? position : 0;
    if (displacer_ > 0) swap_displaced(position);
    position_map_.samples[sample_index(position)] = position;
  }
}

// Swaps the position's sample with displaced_. The pass then overwrites the sample with its own queries.
void CompressingCache::swap_displaced(int position) {
  const int index = sample_index(position);
  std::swap(position_map_.samples[index], displaced_position_);
  has_displaced_ = true;
  auto* kept = displaced_.as<std::int8_t>();
  for (const Head& head : heads_) {
    const int group = head.shape.group;
    auto* const scales = reinterpret_cast<std::int8_t*>(&head.sample_scale(index * group));
    kept = std::swap_ranges(scales, scales + group * sizeof(float), kept);
    kept = std::swap_ranges(head.sample(index * group),
                            head.sample(index * group) + group * head.shape.channels, kept);
  }
}

void CompressingCache::retract(int count) {
  if (displacer_ > 0 && displacer_ >= position_map_.length - count && displacer_ < position_map_.length)
    swap_displaced(std::exchange(displacer_, 0));
  drop(count);
}

void CompressingCache::drop(int count) {
  const int slots = position_map_.recent_slots();
  for (const Head& head : heads_) wipe_slots(head.recent(), slots - count, slots);
  position_map_.length -= count;
  forget_samples(position_map_.length);
}

int CompressingCache::rewind(int length) {
  displacer_ = 0;
  if (std::exchange(has_displaced_, false))
    std::fill_n(displaced_.as<std::int8_t>(), displaced_.bytes().size(), 0);
  const bool within_reply = position_map_.reply_from > 0 && length >= position_map_.reply_from;
  if (!within_reply) position_map_.reply_from = 0;
  if (length >= position_map_.settled || (within_reply && length >= position_map_.length)) {
    drop(std::max(position_map_.length - length, 0));
    return position_map_.length;
  }
  const int earliest_cut = std::max(position_map_.near_from, position_map_.pinned + 1);
  // The tokens from intact_from on may be all the context that a head has, so half of them must remain.
  const int enough_past = position_map_.whole_from + (position_map_.length - position_map_.whole_from) / 2;
  const bool can_stay = position_map_.whole_from == 0 || (within_reply && length >= enough_past);
  const int rope_block_start =
      (length - std::min(kMinReplayed, layout_.context / 2)) / layout_.rope_block * layout_.rope_block;
  if (can_stay && length >= position_map_.recent_from()) {
    drop(std::max(position_map_.length - length, 0));
    forget_attention();
  } else if (can_stay && length >= earliest_cut) {
    cut(length);
  } else if (within_reply && rope_block_start >= earliest_cut) {
    cut(rope_block_start);
  } else {
    start_over(std::min(length, position_map_.pinned));
    skip_towards(length);
  }
  return position_map_.length;
}

void CompressingCache::cut(int length) {
  forget_samples(0);
  plan_cut(layout_, position_map_, heads_, length, plan_);
  rewrite(1);
  forget_attention();
  free_scratch();
}

// Clears the attention averages, since the removed tokens' queries contributed to them.
void CompressingCache::forget_attention() {
  for (const Head& head : heads_) std::fill_n(head.notes(SlotField::kAttention), head.old_slots(), 0);
  position_map_.settled = position_map_.length;
}

// Earlier tokens would only become far slots, which are not worth a replay that grows with the transcript.
int CompressingCache::skip_towards(int length) {
  if (length <= layout_.trained) return position_map_.length;
  const int first = kernels::round_up(length - layout_.reach, layout_.rope_block);
  if (first <= position_map_.pinned) return position_map_.length;
  forget_samples(0);
  position_map_.length = position_map_.near_from = position_map_.whole_from = first;
  position_map_.aged = first - position_map_.pinned;
  position_map_.settled = length;
  layers_.prepare(position_map_);
  note_compression();
  return first;
}

void CompressingCache::start_over(int length) {
  forget_samples(0);
  plan_start(layout_, bytes_, position_map_, length, plan_);
  rewrite(1);
  compression_ = {};
  free_scratch();
}

void CompressingCache::forget_samples(int from) {
  for (int index = 0; index < kSamples; ++index) {
    if (position_map_.samples[index] == 0 || position_map_.samples[index] < from) continue;
    position_map_.samples[index] = 0;
    for (const Head& head : heads_) {
      const int group = head.shape.group;
      std::fill_n(&head.sample_scale(index * group), group, 0.0F);
      std::fill_n(head.sample(index * group), group * head.shape.channels, 0);
    }
  }
}

int CompressingCache::pin(int count) {
  if (count != position_map_.pinned && position_map_.is_compressed())
    start_over(std::min(count, position_map_.pinned));
  position_map_.pinned = count;
  return position_map_.length;
}

// Whole pages go back to the system, and the rest of a partial block is zeroed as by a rewind.
bool CompressingCache::trim(int length) {
  if (position_map_.is_compressed()) return false;
  const int reply_from = position_map_.reply_from;
  rewind(length);
  position_map_.reply_from = reply_from;  // the tokens will be prefilled again
  const auto release = [this](const std::uint8_t* first, const std::uint8_t* end) {
    memory_.release(std::as_bytes(std::span(first, end)));
  };
  for (const Head& head : heads_) {
    const Tier unused = head.recent().from(kernels::round_up(position_map_.length, kBlockSlots));
    release(unused.keys, head.recent().values);
    release(unused.values,
            &head == &heads_.back() ? memory_.as<std::uint8_t>() + bytes_ : head.data + head.shape.bytes());
  }
  free_scratch();
  return true;
}

void CompressingCache::note_compression() {
  if (!position_map_.is_compressed()) return;
  compression_.budget = compression_.budget > 0 ? std::min(compression_.budget, bytes_) : bytes_;
  ++compression_.count;
}

int CompressingCache::compress(std::size_t index, const PositionMap& before, const Head& source,
                               const Head& target, std::byte* scratch, int slots) const {
  const QuantizedLayers::Owner& owner = layers_.owners[index];
  return Compressor{design_,
                    layout_,
                    *owner.rope_table,
                    owner.layer,
                    owner.head,
                    before,
                    plan_.position_map,
                    source,
                    target,
                    plan_.old_slots[index],
                    CompressionScratch(layout_, slots, scratch)}
      .run();
}

// Rewrites the heads that shrink, then moves all heads to their new offsets, then rewrites those that grow.
void CompressingCache::rewrite(int threads) {
  const int slots = max_slots(layout_, bytes_);
  const auto grows = [&](std::size_t index) {
    return plan_.shapes[index].bytes() > heads_[index].shape.bytes();
  };
  const auto rewrite_head = [&](std::size_t index, int worker) {
    const Head target{heads_[index].data, plan_.shapes[index]};
    whole_from_[index] =
        compress(index, position_map_, heads_[index], target,
                 scratch_.as<std::byte>() + worker * CompressionScratch::bytes(layout_, slots), slots);
    wipe_slots(target.recent(), blocks_for(plan_.position_map.recent_slots()) * kBlockSlots,
               target.shape.recent_blocks * kBlockSlots);
    heads_[index] = target;
  };
  const auto rewrite_heads = [&](bool growing) {
    const auto task = [&](int index, int worker) {
      if (grows(index) == growing) rewrite_head(index, worker);
    };
    if (threads > 1) return design_.workers->parallel_for(static_cast<int>(heads_.size()), threads, task);
    for (int index = 0; index < std::ssize(heads_); ++index) task(index, 0);
  };
  const auto move = [&](std::size_t index, bool down) {
    std::uint8_t* place = memory_.as<std::uint8_t>() + offsets_[index];
    if (place == heads_[index].data || (place < heads_[index].data) != down) return;
    std::memmove(place, heads_[index].data, heads_[index].shape.bytes());
    heads_[index].data = place;
  };

  std::uint8_t* const old_end = heads_.back().data + heads_.back().shape.bytes();
  std::size_t end = 0;
  for (std::size_t index = 0; index < heads_.size(); end += plan_.shapes[index++].bytes())
    offsets_[index] = end;
  rewrite_heads(false);
  for (std::size_t index = 0; index < heads_.size(); ++index) move(index, true);
  for (std::size_t index = heads_.size(); index-- > 0;) move(index, false);
  rewrite_heads(true);
  std::fill(std::min(memory_.as<std::uint8_t>() + end, old_end), old_end, 0);
  position_map_ = plan_.position_map;
  position_map_.whole_from = std::max(position_map_.whole_from, std::ranges::max(whole_from_));
}

void CompressingCache::take(const Source& source, std::uint64_t bytes, FunctionRef<void(Bytes)> read) {
  const PositionMap& before = source.position_map;
  const int slots = before.recent_slots() + std::ranges::max(source.heads, {}, &Head::old_slots).old_slots();
  const int workers = design_.workers->count();
  const std::size_t bench_bytes = CompressionScratch::bytes(layout_, slots);
  const Pages benches(workers * bench_bytes);
  Pages memory(bytes);
  scratch_ = Pages(workers * compression_scratch_bytes(layout_, bytes));
  if (source.heads.data() != heads_.data()) memory_.release();

  const bool fits = plan_same(layout_, bytes, before, source.heads, plan_);
  if (!fits) plan_room(layout_, bytes, before, source.heads, plan_);
  if (fits && bytes == source.bytes && before.recent_blocks < plan_.position_map.recent_blocks) {
    plan_.position_map.recent_blocks = before.recent_blocks;  // so that it compresses where the source would
    for (HeadShape& shape : plan_.shapes) shape.recent_blocks = before.recent_blocks;
  }
  const auto keeps_widths = [](const Head& head, const HeadShape& shape) {
    return head.shape.key_bits == shape.key_bits && head.shape.value_bits == shape.value_bits;
  };
  const bool loses_bits =
      before.is_compressed() && !std::ranges::equal(source.heads, plan_.shapes, keeps_widths);
  if (loses_bits) plan_.position_map.settled = std::max(before.settled, before.length);
  layers_.prepare(before);
  for (std::size_t index = 0, end = 0; index < heads_.size(); end += plan_.shapes[index++].bytes())
    offsets_[index] = end;
  design_.workers->parallel_for(static_cast<int>(heads_.size()), workers, [&](int index, int worker) {
    const Head from = source.heads[index];
    const Head to{memory.as<std::uint8_t>() + offsets_[index], plan_.shapes[index]};
    if (fits && keeps_widths(from, to.shape)) {
      std::copy(from.data, from.recent().keys, to.data);
      pack_blocks(from.recent(), blocks_for(before.recent_slots()), to.recent());
      whole_from_[index] = 0;
    } else {
      whole_from_[index] =
          compress(index, before, from, to, benches.as<std::byte>() + worker * bench_bytes, slots);
    }
    heads_[index] = to;
    if (read) read(from.bytes());
  });
  memory_ = std::move(memory);
  bytes_ = bytes;
  position_map_ = plan_.position_map;
  position_map_.whole_from = std::max(position_map_.whole_from, std::ranges::max(whole_from_));
  compression_ = source.compression;
  if (!fits || loses_bits) note_compression();
}

void CompressingCache::resize(std::uint64_t bytes) {
  if (bytes != bytes_)
    take({position_map_, heads_, bytes_, compression_}, bytes, [this](Bytes done) { memory_.release(done); });
}

std::unique_ptr<Cache> CompressingCache::clone(std::uint64_t bytes) const {
  auto copy = std::make_unique<CompressingCache>(design_, bytes);
  copy->take({position_map_, heads_, bytes_, compression_}, bytes, {});
  return copy;
}

std::unique_ptr<Cache> CompressingCache::branch(int tokens) const {
  return std::make_unique<BranchCache>(design_, position_map_, heads_, tokens);
}

// The last kSampledSpan tokens before the first compression must be prefilled here, to sample their queries.
int CompressingCache::can_adopt(const Cache& other) const {
  const auto* peer = dynamic_cast<const CompressingCache*>(&other);
  if (peer == nullptr) return 0;
  const int room = std::min(layout_.recent_blocks_within(bytes_) * kBlockSlots, layout_.context);
  return std::min(peer->position_map_.is_compressed() ? peer->pinned() : peer->length(),
                  std::max(room - kSampledSpan, pinned()));
}

void CompressingCache::adopt(const Cache& other, int length) {
  rewind(0);
  const auto& peer = static_cast<const CompressingCache&>(other);
  for (std::size_t index = 0; index < heads_.size(); ++index) {
    pack_blocks(peer.heads_[index].recent(), blocks_for(length), heads_[index].recent());
    wipe_slots(heads_[index].recent(), length, blocks_for(length) * kBlockSlots);
  }
  position_map_.length = length;
  layers_.prepare(position_map_);
}

void CompressingCache::save(format::ContainerWriter& file) const {
  save_heads(file, position_map_, heads_, bytes_, compression_.budget);
}

bool CompressingCache::load(const format::Container& file, int length, int pinned,
                            FunctionRef<void(Bytes)> read) {
  std::optional<SavedHeads> saved = read_heads(file, layout_, length);
  if (!saved || (saved->position_map.is_compressed() && saved->position_map.pinned != pinned)) return false;
  saved->position_map.pinned = pinned;
  take({saved->position_map, saved->heads, saved->bytes, {saved->compressed_under}}, bytes_, read);
  return true;
}

}  // namespace kinglet::cache
