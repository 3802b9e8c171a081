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

CompressingCache::CompressingCache(CacheConfig config, std::uint64_t bytes)
    : config_(std::move(config)),
      layout_(config_),
      bytes_(bytes),
      heads_(layout_.heads.size()),
      memory_(bytes),
      scratch_(config_.workers->count() * compression_scratch_bytes(layout_, bytes)),
      layers_(config_, layout_, position_map_, heads_),
      plan_(layout_),
      offsets_(heads_.size()),
      displaced_(displaced_bytes(layout_)),
      intact_from_(heads_.size()) {
  std::vector<float> retrieval_scores;
  retrieval_scores.reserve(heads_.size());
  for (const QuantizedLayers::HeadInfo& info : layers_.head_infos) {
    const graph::AttentionShape& shape = config_.graph->layers[info.layer].attention;
    retrieval_scores.push_back(
        Codec(*config_.path, shape, config_.profiles[info.layer], info.head).retrieval_score());
  }
  if (layout_.traits.favours_heads) plan_.set_retrieval_scores(retrieval_scores);
  plan_uncompressed(layout_, bytes, {}, 0, plan_);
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
      .budget = bytes_, .compressed = position_map_.is_compressed(), .merged = position_map_.intact_from > 0};
  for (const Head& head : heads_) {
    HeadShape used = head.shape;
    used.recent_blocks = blocks_for(position_map_.recent_slots());
    status.bytes += used.bytes();
  }
  return status;
}

int CompressingCache::make_room() {
  if (position_map_.length >= full_at(layout_, position_map_, heads_)) {
    if (config_.work != nullptr) config_.work->bytes += status().bytes;
    plan_compression(layout_, bytes_, position_map_, heads_, plan_);
    rewrite(config_.workers->count());
    record_compression();
  }
  return full_at(layout_, position_map_, heads_) - position_map_.length;
}

void CompressingCache::extend(int count) {
  const int first = position_map_.length;
  position_map_.length += count;
  layers_.prepare(first, position_map_.length);
  for (int position = first; position < position_map_.length; ++position) {
    if (!is_sampled(position)) continue;
    displaced_by_ = count <= kSampleStride ? position : 0;
    if (displaced_by_ > 0) swap_displaced(position);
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
  if (displaced_by_ > 0 && displaced_by_ >= position_map_.length - count &&
      displaced_by_ < position_map_.length)
    swap_displaced(std::exchange(displaced_by_, 0));
  drop(count);
}

void CompressingCache::drop(int count) {
  const int slots = position_map_.recent_slots();
  for (const Head& head : heads_) wipe_slots(head.recent(), slots - count, slots);
  position_map_.length -= count;
  clear_samples(position_map_.length);
}

int CompressingCache::rewind(int length) {
  displaced_by_ = 0;
  if (std::exchange(has_displaced_, false))
    std::fill_n(displaced_.as<std::int8_t>(), displaced_.bytes().size(), 0);
  const bool within_reply = position_map_.reply_from > 0 && length >= position_map_.reply_from;
  if (!within_reply) position_map_.reply_from = 0;
  if (length >= position_map_.exact_rewind_from || (within_reply && length >= position_map_.length)) {
    drop(std::max(position_map_.length - length, 0));
    return position_map_.length;
  }
  const int min_truncated = std::max(position_map_.near_from, position_map_.sinks + 1);
  // The tokens from intact_from on may be all the context that a head has, so half of them must remain.
  const int min_kept_length =
      position_map_.intact_from + (position_map_.length - position_map_.intact_from) / 2;
  const bool keeps_history = position_map_.intact_from == 0 || (within_reply && length >= min_kept_length);
  const int rope_block_start = (length - std::min(kMinReplayed, layout_.context / 2)) /
                               layout_.rope_block_size * layout_.rope_block_size;
  const int kept = keeps_history ? length : rope_block_start;
  if ((keeps_history || within_reply) && kept >= position_map_.recent_from()) {
    drop(std::max(position_map_.length - kept, 0));
    clear_attention();
  } else if ((keeps_history || within_reply) && kept >= min_truncated) {
    truncate(kept);
  } else {
    reset_to(std::min(length, position_map_.sinks));
    fast_forward(length);
  }
  return position_map_.length;
}

void CompressingCache::truncate(int length) {
  clear_samples(0);
  plan_truncation(layout_, position_map_, heads_, length, plan_);
  rewrite(1);
  clear_attention();
  free_scratch();
}

// Clears the attention averages, since the removed tokens' queries contributed to them.
void CompressingCache::clear_attention() {
  for (const Head& head : heads_) std::fill_n(head.slot_field(SlotField::kAttention), head.old_slots(), 0);
  position_map_.exact_rewind_from = position_map_.length;
}

// Earlier tokens would only become far slots, which are not worth a replay that grows with the transcript.
int CompressingCache::fast_forward(int length) {
  if (length <= layout_.trained_context) return position_map_.length;
  const int first = kernels::round_up(length - layout_.max_distance, layout_.rope_block_size);
  if (first <= position_map_.sinks) return position_map_.length;
  clear_samples(0);
  position_map_.length = position_map_.near_from = position_map_.intact_from = first;
  position_map_.aged = first - position_map_.sinks;
  position_map_.exact_rewind_from = length;
  layers_.prepare(position_map_);
  record_compression();
  return first;
}

void CompressingCache::reset_to(int length) {
  clear_samples(0);
  plan_uncompressed(layout_, bytes_, position_map_, length, plan_);
  rewrite(1);
  compression_ = {};
  free_scratch();
}

void CompressingCache::clear_samples(int from) {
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

int CompressingCache::set_sinks(int count) {
  if (count != position_map_.sinks && position_map_.is_compressed())
    reset_to(std::min(count, position_map_.sinks));
  position_map_.sinks = count;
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

void CompressingCache::record_compression() {
  if (!position_map_.is_compressed()) return;
  compression_.budget = compression_.budget > 0 ? std::min(compression_.budget, bytes_) : bytes_;
  ++compression_.count;
}

int CompressingCache::compress(std::size_t index, const PositionMap& before, const Head& source,
                               const Head& target, std::byte* scratch, int slots) const {
  const QuantizedLayers::HeadInfo& info = layers_.head_infos[index];
  return Compressor{config_,
                    layout_,
                    *info.rope_table,
                    info.layer,
                    info.head,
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
    intact_from_[index] =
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
    if (threads > 1) return config_.workers->parallel_for(static_cast<int>(heads_.size()), threads, task);
    for (int index = 0; index < std::ssize(heads_); ++index) task(index, 0);
  };
  const auto move = [&](std::size_t index, bool down) {
    std::uint8_t* destination = memory_.as<std::uint8_t>() + offsets_[index];
    if (destination == heads_[index].data || (destination < heads_[index].data) != down) return;
    std::memmove(destination, heads_[index].data, heads_[index].shape.bytes());
    heads_[index].data = destination;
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
  position_map_.intact_from = std::max(position_map_.intact_from, std::ranges::max(intact_from_));
}

void CompressingCache::rebuild_from(const Source& source, std::uint64_t bytes,
                                    FunctionRef<void(Bytes)> on_consumed) {
  const PositionMap& before = source.position_map;
  const int slots = before.recent_slots() + std::ranges::max(source.heads, {}, &Head::old_slots).old_slots();
  const int workers = config_.workers->count();
  const std::size_t scratch_bytes = CompressionScratch::bytes(layout_, slots);
  const Pages scratch(workers * scratch_bytes);
  Pages memory(bytes);
  scratch_ = Pages(workers * compression_scratch_bytes(layout_, bytes));
  if (source.heads.data() != heads_.data()) memory_.release();

  const bool fits = plan_lossless(layout_, bytes, before, source.heads, plan_);
  if (!fits) plan_compression(layout_, bytes, before, source.heads, plan_);
  if (fits && bytes == source.bytes && before.recent_blocks < plan_.position_map.recent_blocks) {
    plan_.position_map.recent_blocks = before.recent_blocks;  // so that it compresses where the source would
    for (HeadShape& shape : plan_.shapes) shape.recent_blocks = before.recent_blocks;
  }
  const auto keeps_bits = [](const Head& head, const HeadShape& shape) {
    return head.shape.key_bits == shape.key_bits && head.shape.value_bits == shape.value_bits;
  };
  const bool loses_bits =
      before.is_compressed() && !std::ranges::equal(source.heads, plan_.shapes, keeps_bits);
  if (loses_bits) plan_.position_map.exact_rewind_from = std::max(before.exact_rewind_from, before.length);
  layers_.prepare(before);
  for (std::size_t index = 0, end = 0; index < heads_.size(); end += plan_.shapes[index++].bytes())
    offsets_[index] = end;
  config_.workers->parallel_for(static_cast<int>(heads_.size()), workers, [&](int index, int worker) {
    const Head from = source.heads[index];
    const Head to{memory.as<std::uint8_t>() + offsets_[index], plan_.shapes[index]};
    if (fits && keeps_bits(from, to.shape)) {
      std::copy(from.data, from.recent().keys, to.data);
      pack_blocks(from.recent(), blocks_for(before.recent_slots()), to.recent());
      intact_from_[index] = 0;
    } else {
      intact_from_[index] =
          compress(index, before, from, to, scratch.as<std::byte>() + worker * scratch_bytes, slots);
    }
    heads_[index] = to;
    if (on_consumed) on_consumed(from.bytes());
  });
  memory_ = std::move(memory);
  bytes_ = bytes;
  position_map_ = plan_.position_map;
  position_map_.intact_from = std::max(position_map_.intact_from, std::ranges::max(intact_from_));
  compression_ = source.compression;
  if (!fits || loses_bits) record_compression();
}

void CompressingCache::resize(std::uint64_t bytes) {
  if (bytes != bytes_)
    rebuild_from({position_map_, heads_, bytes_, compression_}, bytes,
                 [this](Bytes done) { memory_.release(done); });
}

std::unique_ptr<Cache> CompressingCache::clone(std::uint64_t bytes) const {
  auto copy = std::make_unique<CompressingCache>(config_, bytes);
  copy->rebuild_from({position_map_, heads_, bytes_, compression_}, bytes, {});
  return copy;
}

std::unique_ptr<Cache> CompressingCache::branch(int tokens) const {
  return std::make_unique<BranchCache>(config_, position_map_, heads_, tokens);
}

// The last kSampledSpan tokens before the first compression must be prefilled here, to sample their queries.
int CompressingCache::reusable_prefix(const Cache& other, int limit) const {
  const auto* peer = dynamic_cast<const CompressingCache*>(&other);
  if (peer == nullptr) return 0;
  const int room = std::min(layout_.recent_blocks_within(bytes_) * kBlockSlots, layout_.context);
  return std::min({peer->position_map_.is_compressed() ? peer->sinks() : peer->length(),
                   std::max(room - kSampledSpan, sinks()), limit});
}

void CompressingCache::copy_prefix(const Cache& other, int length) {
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

bool CompressingCache::load(const format::Container& file, int length, int sinks,
                            FunctionRef<void(Bytes)> on_consumed) {
  std::optional<SavedHeads> saved = read_heads(file, layout_, length);
  if (!saved || (saved->position_map.is_compressed() && saved->position_map.sinks != sinks)) return false;
  saved->position_map.sinks = sinks;
  rebuild_from({saved->position_map, saved->heads, saved->bytes, {saved->compressed_under}}, bytes_,
               on_consumed);
  return true;
}

}  // namespace kinglet::cache
