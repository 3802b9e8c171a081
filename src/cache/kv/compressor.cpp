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

constexpr float kAverageRate = 0.2F;  // the weight of a new measurement in a slot's moving average

// A share of attention is stored as five bits of exponent and three of mantissa: from 2^-31 to nearly 2.
constexpr int kShareShift = 20;
constexpr std::int32_t kMinShareBits = (127 - 31) << 23;

float decode_share(std::uint8_t byte) { return std::bit_cast<float>((byte << kShareShift) + kMinShareBits); }

std::uint8_t encode_share(float share) {
  const std::int32_t steps =
      (std::bit_cast<std::int32_t>(share) >> (kShareShift - 1)) - (kMinShareBits >> (kShareShift - 1));
  return static_cast<std::uint8_t>(std::clamp((steps + 1) / 2, 0, 255));
}

std::uint8_t encode_bias(float bias) {
  return static_cast<std::uint8_t>(std::min(bias / kernels::kBiasStep + 0.5F, 255.0F));
}

}  // namespace

int Compressor::run() {
  scratch.slots.channels = source.shape.channels;
  scratch.count = after.length < before.length ? kept : source.old_slots() + aging();
  std::memcpy(scratch.header, source.data, source.shape.header_bytes());
  read_slot_fields();
  if (after.length == before.length) update_attention();
  unpack();
  const int intact_from = evict();
  requantize_survivors();
  write();
  return intact_from;
}

void Compressor::read_slot_fields() {
  const int old = std::min(source.old_slots(), scratch.count);
  for (int run = 0, slot = 0; slot < old; ++run) {
    const std::uint8_t* offsets = source.slot_field(SlotField::kOffset);
    const int start = before.near_from + (run - 1) * layout.rope_block_size;
    for (const int end = std::min(source.run_ends()[run], old); slot < end; ++slot)
      scratch.positions[slot] = run == 0 ? -1 : start + offsets[slot];
  }
  std::iota(scratch.positions + old, scratch.positions + scratch.count, before.recent_from());
  std::ranges::transform(std::span(source.slot_field(SlotField::kAttention), old), scratch.attention,
                         decode_share);
  std::ranges::transform(std::span(source.slot_field(SlotField::kBias), old), scratch.biases,
                         [](std::uint8_t byte) { return static_cast<float>(byte) * kernels::kBiasStep; });
  std::fill(scratch.biases + old, scratch.biases + scratch.count, 0.0F);
  std::fill(scratch.attention + old, scratch.attention + scratch.count, decode_share(0));
}

void Compressor::update_attention() {
  if (!measure_attention(config, layout, before, rope_table, layer, codec(), source, scratch)) return;
  for (int slot = 0; slot < scratch.count; ++slot) {
    const float mixed =
        scratch.attention[slot] + kAverageRate * (scratch.usage[slot] - scratch.attention[slot]);
    if (mixed > decode_share(0)) scratch.attention[slot] = mixed;
  }
}

// Unpacks the old and aging slots. The slots that stay recent follow them, from the next whole block on.
void Compressor::unpack() {
  const int old = std::min(source.old_slots(), scratch.count);
  expand_blocks(*config.path, source.old(), blocks_for(old), scratch.slots);
  const Tier recent = source.recent();
  for (int slot = old; slot < scratch.count; ++slot)
    copy_slot(recent, before.sinks + slot - old, scratch.slots, slot);

  const int start = blocks_for(scratch.count) * kBlockSlots;
  scratch.recent = {scratch.slots.key_block(start), scratch.slots.value_block(start), recent.channels};
  const int slots = after.recent_slots();
  if (aging() == 0) {
    pack_blocks(recent, blocks_for(slots), scratch.recent);
  } else {
    for (int slot = 0; slot < slots; ++slot)
      copy_slot(recent, slot < before.sinks ? slot : slot + aging(), scratch.recent, slot);
  }
  wipe_slots(scratch.recent, slots, blocks_for(slots) * kBlockSlots);
}

int Compressor::evict() {
  const int count = scratch.count;
  std::iota(scratch.merge_targets, scratch.merge_targets + count, 0);
  if (kept == count) return 0;

  for (int slot = 0; slot < count; ++slot) {
    const auto rms_in = [&](const std::uint8_t* block) {
      return kCodesRms * kernels::decode_scale(block[slot % kBlockSlots]);
    };
    scratch.usage[slot] = scratch.attention[slot] * rms_in(scratch.slots.value_block(slot));
    scratch.novelty[slot] = rms_in(scratch.slots.key_block(slot));
  }
  const auto all = [&](auto* items) { return std::span(items, count); };
  std::ranges::fill(all(scratch.worth), 0.0F);
  config.policy->rank(
      {layer, head, before.length, all(scratch.positions), all(scratch.usage), all(scratch.novelty)},
      all(scratch.worth));
  std::ranges::replace_if(all(scratch.worth), [](float worth) { return std::isnan(worth); }, 0.0F);
  std::iota(scratch.order, scratch.order + count, 0);
  const std::span victims(scratch.order, count - kept);
  std::ranges::nth_element(all(scratch.order), all(scratch.order).begin() + (count - kept), {},
                           [&](int slot) { return std::pair(scratch.worth[slot], slot); });
  for (const int victim : victims) scratch.merge_targets[victim] = CompressionScratch::kEvicted;
  const int intact_from = scratch.positions[std::ranges::max(victims)] + 1;

  // Far slots do not merge: their biases would stand for ever more tokens, and swamp the other slots.
  const auto first_from = [&](int position) {
    return static_cast<int>(std::ranges::lower_bound(all(scratch.positions), position) -
                            all(scratch.positions).begin());
  };
  for (int start = after.near_from; layout.traits.merges && start < intact_from;
       start += layout.rope_block_size)
    merge_slots(*config.path, target.shape.value_bits, first_from(start),
                first_from(start + layout.rope_block_size), scratch);
  return intact_from;
}

void Compressor::make_key_far(int position, QuantizedVector& key) const {
  const Codec codec = this->codec();
  const int half = config.graph->layers[layer].attention.head_size / 2;
  alignas(64) float floats[kMaxChannels];
  float inverse_angles[kMaxChannels];
  write_rope_angles(*config.graph, layer, -position, inverse_angles);
  dequantize(key, source.shape.channels, floats);
  codec.restore_key(floats, rope_table.of_rope_block(position / layout.rope_block_size), floats);
  config.path->floats->rope(floats, inverse_angles, inverse_angles + half, half, floats);
  quantize_int8(*config.path, floats, codec.transform_key(floats, rope_table.at_zero(), floats),
                source.shape.channels, key);
}

// Also compacts the slots.
void Compressor::requantize_survivors() {
  const int channels = source.shape.channels;
  int next = 0;
  for (int slot = 0; slot < scratch.count; ++slot) {
    if (scratch.merge_targets[slot] != slot) continue;
    const int position = scratch.positions[slot];
    const bool is_new = slot >= source.old_slots();
    const bool becomes_far = position >= 0 && position < after.near_from;
    QuantizedVector vector;
    if (becomes_far || (is_new ? 8 : source.shape.key_bits) != target.shape.key_bits) {
      read_key(scratch.slots, slot, vector);
      if (becomes_far) make_key_far(position, vector);
      requantize(vector, channels, target.shape.key_bits);
      write_key(scratch.slots, slot, vector);
    }
    if ((is_new ? 8 : source.shape.value_bits) != target.shape.value_bits) {
      read_value(scratch.slots, slot, vector);
      requantize(vector, channels, target.shape.value_bits);
      write_value(scratch.slots, slot, vector);
    }
    if (next != slot) copy_slot(scratch.slots, slot, scratch.slots, next);
    scratch.positions[next] = becomes_far ? -1 : position;
    scratch.attention[next] = scratch.attention[slot];
    scratch.biases[next] = becomes_far ? 0 : scratch.biases[slot];
    ++next;
  }
  wipe_slots(scratch.slots, kept, blocks_for(kept) * kBlockSlots);
}

void Compressor::write() {
  std::memcpy(target.data, scratch.header, target.shape.header_bytes());
  write_slot_fields();
  pack_blocks(scratch.slots, target.shape.old_blocks, target.old());
  const int blocks = blocks_for(after.recent_slots());
  pack_blocks(scratch.recent, blocks, target.recent());
}

void Compressor::write_slot_fields() {
  const std::span positions(scratch.positions, kept);
  for (int run = 0; run <= layout.rope_blocks; ++run) {
    target.run_ends()[run] = static_cast<std::int32_t>(
        std::ranges::lower_bound(positions, after.near_from + run * layout.rope_block_size) -
        positions.begin());
  }
  std::fill(target.slot_field(SlotField::kBias), target.old().keys, 0);
  std::ranges::transform(positions, target.slot_field(SlotField::kOffset),
                         [rope_block = layout.rope_block_size](int position) {
                           return static_cast<std::uint8_t>(std::max(position, 0) & (rope_block - 1));
                         });
  std::ranges::transform(std::span(scratch.attention, kept), target.slot_field(SlotField::kAttention),
                         encode_share);
  std::ranges::transform(std::span(scratch.biases, kept), target.slot_field(SlotField::kBias), encode_bias);
}

}  // namespace kinglet::cache
