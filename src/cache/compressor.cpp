#include "cache/compressor.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cache/merger.h"
#include "cache/observer.h"
#include "cache/rounding.h"

namespace kinglet::cache {
namespace {

using kernels::blocks_for;
using kernels::kBlockSlots;
using kernels::kMaxChannels;

constexpr float kFreshShare = 0.2F;  // of each new observation in a slot's average

// A share of attention is stored as five bits of exponent and three of mantissa: from 2^-31 to nearly 2.
constexpr int kShareShift = 20;
constexpr std::int32_t kLeastShareBits = (127 - 31) << 23;

float share_of(std::uint8_t byte) { return std::bit_cast<float>((byte << kShareShift) + kLeastShareBits); }

std::uint8_t share_byte(float share) {
  const std::int32_t steps =
      (std::bit_cast<std::int32_t>(share) >> (kShareShift - 1)) - (kLeastShareBits >> (kShareShift - 1));
  return static_cast<std::uint8_t>(std::clamp((steps + 1) / 2, 0, 255));
}

std::uint8_t bias_byte(float bias) {
  return static_cast<std::uint8_t>(std::min(bias / kernels::kBiasStep + 0.5F, 255.0F));
}

}  // namespace

int Compressor::run() {
  bench.slots.channels = source.shape.channels;
  bench.count = after.length < before.length ? kept : source.old_slots() + aging();
  std::memcpy(bench.header, source.data, source.shape.header_bytes());
  read_notes();
  if (after.length == before.length) note_attention();
  lay_out();
  const int whole_from = choose();
  round_survivors();
  write();
  return whole_from;
}

void Compressor::read_notes() {
  const int old = std::min(source.old_slots(), bench.count);
  for (int run = 0, slot = 0; slot < old; ++run) {
    const std::uint8_t* offsets = source.notes(Note::kOffset);
    const int start = before.near_from + (run - 1) * geometry.epoch;
    for (const int end = std::min(source.run_ends()[run], old); slot < end; ++slot)
      bench.positions[slot] = run == 0 ? -1 : start + offsets[slot];
  }
  std::iota(bench.positions + old, bench.positions + bench.count, before.recent_from());
  std::ranges::transform(std::span(source.notes(Note::kAttention), old), bench.attention, share_of);
  std::ranges::transform(std::span(source.notes(Note::kBias), old), bench.biases,
                         [](std::uint8_t byte) { return static_cast<float>(byte) * kernels::kBiasStep; });
  std::fill(bench.biases + old, bench.biases + bench.count, 0.0F);
  std::fill(bench.attention + old, bench.attention + bench.count, share_of(0));
}

void Compressor::note_attention() {
  if (!observe(design, geometry, before, turns, layer, codec(), source, bench)) return;
  for (int slot = 0; slot < bench.count; ++slot) {
    const float mixed = bench.attention[slot] + kFreshShare * (bench.use[slot] - bench.attention[slot]);
    if (mixed > share_of(0)) bench.attention[slot] = mixed;
  }
}

// The recent slots that stay follow the others, from the next whole block on.
void Compressor::lay_out() {
  const int old = std::min(source.old_slots(), bench.count);
  expand_blocks(*design.path, source.old(), blocks_for(old), bench.slots);
  const Tier recent = source.recent();
  for (int slot = old; slot < bench.count; ++slot)
    copy_slot(recent, before.pinned + slot - old, bench.slots, slot);

  const int start = blocks_for(bench.count) * kBlockSlots;
  bench.recent = {bench.slots.key_block(start), bench.slots.value_block(start), recent.channels};
  const int slots = after.recent_slots();
  if (aging() == 0) {
    pack_blocks(recent, blocks_for(slots), bench.recent);
  } else {
    for (int slot = 0; slot < slots; ++slot)
      copy_slot(recent, slot < before.pinned ? slot : slot + aging(), bench.recent, slot);
  }
  wipe_slots(bench.recent, slots, blocks_for(slots) * kBlockSlots);
}

int Compressor::choose() {
  const int count = bench.count;
  std::iota(bench.hosts, bench.hosts + count, 0);
  if (kept == count) return 0;

  for (int slot = 0; slot < count; ++slot) {
    const auto size_in = [&](const std::uint8_t* block) {
      return kNumbersRms * kernels::scale_of(block[slot % kBlockSlots]);
    };
    bench.use[slot] = bench.attention[slot] * size_in(bench.slots.value_block(slot));
    bench.novelty[slot] = size_in(bench.slots.key_block(slot));
  }
  const auto all = [&](auto* items) { return std::span(items, count); };
  std::ranges::fill(all(bench.worth), 0.0F);
  design.policy->rank({layer, head, before.length, all(bench.positions), all(bench.use), all(bench.novelty)},
                      all(bench.worth));
  std::ranges::replace_if(all(bench.worth), [](float worth) { return std::isnan(worth); }, 0.0F);
  std::iota(bench.order, bench.order + count, 0);
  const std::span victims(bench.order, count - kept);
  std::ranges::nth_element(all(bench.order), all(bench.order).begin() + (count - kept), {},
                           [&](int slot) { return std::pair(bench.worth[slot], slot); });
  for (const int victim : victims) bench.hosts[victim] = Workbench::kNowhere;
  const int whole_from = bench.positions[std::ranges::max(victims)] + 1;

  const auto epoch_of = [&](int position) { return position < 0 ? -1 : position / geometry.epoch; };
  for (int first = 0, end = 0; geometry.traits.merges && first < count; first = end) {
    end = static_cast<int>(
        std::ranges::upper_bound(all(bench.positions), epoch_of(bench.positions[first]), {}, epoch_of) -
        all(bench.positions).begin());
    merge_slots(*design.path, target.shape.value_bits, first, end, bench);
  }
  return whole_from;
}

void Compressor::turn_far(int position, Vector& key) const {
  const Codec codec = this->codec();
  const int half = design.graph->layers[layer].attention.head_size / 2;
  alignas(64) float floats[kMaxChannels];
  float back[kMaxChannels];
  write_turn(*design.graph, layer, -position, back);
  to_floats(key, source.shape.channels, floats);
  codec.restore_key(floats, turns.of_epoch(position / geometry.epoch), floats);
  design.path->floats->rope(floats, back, back + half, half, floats);
  round_to_bytes(*design.path, floats, codec.rotate_key(floats, turns.none(), floats), source.shape.channels,
                 key);
}

// Closes the gaps too.
void Compressor::round_survivors() {
  const int channels = source.shape.channels;
  int next = 0;
  for (int slot = 0; slot < bench.count; ++slot) {
    if (bench.hosts[slot] != slot) continue;
    const int position = bench.positions[slot];
    const bool is_new = slot >= source.old_slots();
    const bool goes_far = position >= 0 && position < after.near_from;
    Vector vector;
    if (goes_far || (is_new ? 8 : source.shape.key_bits) != target.shape.key_bits) {
      read_key(bench.slots, slot, vector);
      if (goes_far) turn_far(position, vector);
      narrow(vector, channels, target.shape.key_bits);
      write_key(bench.slots, slot, vector);
    }
    if ((is_new ? 8 : source.shape.value_bits) != target.shape.value_bits) {
      read_value(bench.slots, slot, vector);
      narrow(vector, channels, target.shape.value_bits);
      write_value(bench.slots, slot, vector);
    }
    if (next != slot) copy_slot(bench.slots, slot, bench.slots, next);
    bench.positions[next] = goes_far ? -1 : position;
    for (float* notes : {bench.attention, bench.biases}) notes[next] = notes[slot];
    ++next;
  }
  wipe_slots(bench.slots, kept, blocks_for(kept) * kBlockSlots);
}

void Compressor::write() {
  std::memcpy(target.data, bench.header, target.shape.header_bytes());
  write_notes();
  pack_blocks(bench.slots, target.shape.old_blocks, target.old());
  const int blocks = blocks_for(after.recent_slots());
  pack_blocks(bench.recent, blocks, target.recent());
}

void Compressor::write_notes() {
  const std::span positions(bench.positions, kept);
  for (int run = 0; run <= geometry.epochs; ++run) {
    target.run_ends()[run] = static_cast<std::int32_t>(
        std::ranges::lower_bound(positions, after.near_from + run * geometry.epoch) - positions.begin());
  }
  std::fill(target.notes(Note::kBias), target.old().keys, 0);
  std::ranges::transform(positions, target.notes(Note::kOffset), [epoch = geometry.epoch](int position) {
    return static_cast<std::uint8_t>(std::max(position, 0) & (epoch - 1));
  });
  std::ranges::transform(std::span(bench.attention, kept), target.notes(Note::kAttention), share_byte);
  std::ranges::transform(std::span(bench.biases, kept), target.notes(Note::kBias), bias_byte);
}

}  // namespace kinglet::cache
