#include "cache/kv/compressor.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cache/kv/attention_scores.h"
#include "cache/kv/quantize.h"
#include "cache/kv/slot_merging.h"

namespace kinglet::cache {
namespace {

using kernels::blocks_for;
using kernels::kBlockSlots;
using kernels::kMaxChannels;

constexpr float kFreshShare = 0.2F;  // the weight of a new measurement in a slot's moving average

// A share of attention is stored as five bits of exponent and three of mantissa: from 2^-31 to nearly 2.
constexpr int kShareShift = 20;
constexpr std::int32_t kMinShareBits = (127 - 31) << 23;

float share_of(std::uint8_t byte) { return std::bit_cast<float>((byte << kShareShift) + kMinShareBits); }

std::uint8_t share_byte(float share) {
  const std::int32_t steps =
      (std::bit_cast<std::int32_t>(share) >> (kShareShift - 1)) - (kMinShareBits >> (kShareShift - 1));
  return static_cast<std::uint8_t>(std::clamp((steps + 1) / 2, 0, 255));
}

std::uint8_t bias_byte(float bias) {
  return static_cast<std::uint8_t>(std::min(bias / kernels::kBiasStep + 0.5F, 255.0F));
}

}  // namespace

int Compressor::run() {
  work.slots.channels = source.shape.channels;
  work.count = after.length < before.length ? kept : source.old_slots() + aging();
  std::memcpy(work.header, source.data, source.shape.header_bytes());
  read_notes();
  if (after.length == before.length) note_attention();
  lay_out();
  const int whole_from = choose();
  round_survivors();
  write();
  return whole_from;
}

void Compressor::read_notes() {
  const int old = std::min(source.old_slots(), work.count);
  for (int run = 0, slot = 0; slot < old; ++run) {
    const std::uint8_t* offsets = source.notes(SlotField::kOffset);
    const int start = before.near_from + (run - 1) * layout.rope_block;
    for (const int end = std::min(source.run_ends()[run], old); slot < end; ++slot)
      work.positions[slot] = run == 0 ? -1 : start + offsets[slot];
  }
  std::iota(work.positions + old, work.positions + work.count, before.recent_from());
  std::ranges::transform(std::span(source.notes(SlotField::kAttention), old), work.attention, share_of);
  std::ranges::transform(std::span(source.notes(SlotField::kBias), old), work.biases,
                         [](std::uint8_t byte) { return static_cast<float>(byte) * kernels::kBiasStep; });
  std::fill(work.biases + old, work.biases + work.count, 0.0F);
  std::fill(work.attention + old, work.attention + work.count, share_of(0));
}

void Compressor::note_attention() {
  if (!observe(design, layout, before, rope_table, layer, codec(), source, work)) return;
  for (int slot = 0; slot < work.count; ++slot) {
    const float mixed = work.attention[slot] + kFreshShare * (work.use[slot] - work.attention[slot]);
    if (mixed > share_of(0)) work.attention[slot] = mixed;
  }
}

// Unpacks the old and aging slots. The slots that stay recent follow them, from the next whole block on.
void Compressor::lay_out() {
  const int old = std::min(source.old_slots(), work.count);
  expand_blocks(*design.path, source.old(), blocks_for(old), work.slots);
  const Tier recent = source.recent();
  for (int slot = old; slot < work.count; ++slot)
    copy_slot(recent, before.pinned + slot - old, work.slots, slot);

  const int start = blocks_for(work.count) * kBlockSlots;
  work.recent = {work.slots.key_block(start), work.slots.value_block(start), recent.channels};
  const int slots = after.recent_slots();
  if (aging() == 0) {
    pack_blocks(recent, blocks_for(slots), work.recent);
  } else {
    for (int slot = 0; slot < slots; ++slot)
      copy_slot(recent, slot < before.pinned ? slot : slot + aging(), work.recent, slot);
  }
  wipe_slots(work.recent, slots, blocks_for(slots) * kBlockSlots);
}

int Compressor::choose() {
  const int count = work.count;
  std::iota(work.hosts, work.hosts + count, 0);
  if (kept == count) return 0;

  for (int slot = 0; slot < count; ++slot) {
    const auto size_in = [&](const std::uint8_t* block) {
      return kNumbersRms * kernels::scale_of(block[slot % kBlockSlots]);
    };
    work.use[slot] = work.attention[slot] * size_in(work.slots.value_block(slot));
    work.novelty[slot] = size_in(work.slots.key_block(slot));
  }
  const auto all = [&](auto* items) { return std::span(items, count); };
  std::ranges::fill(all(work.worth), 0.0F);
  design.policy->rank({layer, head, before.length, all(work.positions), all(work.use), all(work.novelty)},
                      all(work.worth));
  std::ranges::replace_if(all(work.worth), [](float worth) { return std::isnan(worth); }, 0.0F);
  std::iota(work.order, work.order + count, 0);
  const std::span victims(work.order, count - kept);
  std::ranges::nth_element(all(work.order), all(work.order).begin() + (count - kept), {},
                           [&](int slot) { return std::pair(work.worth[slot], slot); });
  for (const int victim : victims) work.hosts[victim] = CompressionScratch::kNowhere;
  const int whole_from = work.positions[std::ranges::max(victims)] + 1;

  // Far slots do not merge: their biases would stand for ever more tokens, and swamp the other slots.
  const auto first_from = [&](int position) {
    return static_cast<int>(std::ranges::lower_bound(all(work.positions), position) -
                            all(work.positions).begin());
  };
  for (int start = after.near_from; layout.traits.merges && start < whole_from; start += layout.rope_block)
    merge_slots(*design.path, target.shape.value_bits, first_from(start),
                first_from(start + layout.rope_block), work);
  return whole_from;
}

void Compressor::turn_far(int position, QuantizedVector& key) const {
  const Codec codec = this->codec();
  const int half = design.graph->layers[layer].attention.head_size / 2;
  alignas(64) float floats[kMaxChannels];
  float back[kMaxChannels];
  write_rope_angles(*design.graph, layer, -position, back);
  to_floats(key, source.shape.channels, floats);
  codec.restore_key(floats, rope_table.of_rope_block(position / layout.rope_block), floats);
  design.path->floats->rope(floats, back, back + half, half, floats);
  round_to_bytes(*design.path, floats, codec.rotate_key(floats, rope_table.none(), floats),
                 source.shape.channels, key);
}

// Also compacts the slots.
void Compressor::round_survivors() {
  const int channels = source.shape.channels;
  int next = 0;
  for (int slot = 0; slot < work.count; ++slot) {
    if (work.hosts[slot] != slot) continue;
    const int position = work.positions[slot];
    const bool is_new = slot >= source.old_slots();
    const bool goes_far = position >= 0 && position < after.near_from;
    QuantizedVector vector;
    if (goes_far || (is_new ? 8 : source.shape.key_bits) != target.shape.key_bits) {
      read_key(work.slots, slot, vector);
      if (goes_far) turn_far(position, vector);
      narrow(vector, channels, target.shape.key_bits);
      write_key(work.slots, slot, vector);
    }
    if ((is_new ? 8 : source.shape.value_bits) != target.shape.value_bits) {
      read_value(work.slots, slot, vector);
      narrow(vector, channels, target.shape.value_bits);
      write_value(work.slots, slot, vector);
    }
    if (next != slot) copy_slot(work.slots, slot, work.slots, next);
    work.positions[next] = goes_far ? -1 : position;
    work.attention[next] = work.attention[slot];
    work.biases[next] = goes_far ? 0 : work.biases[slot];
    ++next;
  }
  wipe_slots(work.slots, kept, blocks_for(kept) * kBlockSlots);
}

void Compressor::write() {
  std::memcpy(target.data, work.header, target.shape.header_bytes());
  write_notes();
  pack_blocks(work.slots, target.shape.old_blocks, target.old());
  const int blocks = blocks_for(after.recent_slots());
  pack_blocks(work.recent, blocks, target.recent());
}

void Compressor::write_notes() {
  const std::span positions(work.positions, kept);
  for (int run = 0; run <= layout.rope_blocks; ++run) {
    target.run_ends()[run] = static_cast<std::int32_t>(
        std::ranges::lower_bound(positions, after.near_from + run * layout.rope_block) - positions.begin());
  }
  std::fill(target.notes(SlotField::kBias), target.old().keys, 0);
  std::ranges::transform(positions, target.notes(SlotField::kOffset),
                         [rope_block = layout.rope_block](int position) {
                           return static_cast<std::uint8_t>(std::max(position, 0) & (rope_block - 1));
                         });
  std::ranges::transform(std::span(work.attention, kept), target.notes(SlotField::kAttention), share_byte);
  std::ranges::transform(std::span(work.biases, kept), target.notes(SlotField::kBias), bias_byte);
}

}  // namespace kinglet::cache
