// The memory layout of one KV head in a quantized cache. It holds no pointers, so it can be moved and saved
// as raw bytes. position_map.h explains the recent, old, near and far slots.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cache/kv/position_map.h"

namespace kinglet::cache {

constexpr bool is_bit_width(int bits) { return bits == 2 || bits == 3 || bits == 4 || bits == 8; }

// A run of quantized key blocks and a run of value blocks, each at one bit width.
struct Tier {
  std::uint8_t* keys = nullptr;
  std::uint8_t* values = nullptr;
  int channels = 0;
  int key_bits = 8;
  int value_bits = 8;

  std::size_t key_bytes() const { return kernels::integer_block_bytes(channels, key_bits); }
  std::size_t value_bytes() const { return kernels::integer_block_bytes(channels, value_bits); }
  // The block that holds `slot`.
  std::uint8_t* key_block(int slot) const { return keys + slot / kernels::kBlockSlots * key_bytes(); }
  std::uint8_t* value_block(int slot) const { return values + slot / kernels::kBlockSlots * value_bytes(); }
  // The tier from the block that holds `slot` on.
  Tier from(int slot) const { return {key_block(slot), value_block(slot), channels, key_bits, value_bits}; }
};

// A branch's own blocks, which take the place of a head's recent ones from slot `first` on.
struct Tail {
  Tier tier;
  int first = 0;
};

// Metadata of the old slots: each field is one byte for each slot.
enum class SlotField : std::uint8_t {
  kBias,       // a score bias in kernels::kBiasStep units, for the attention of the slots merged into it
  kOffset,     // a near slot's position within its RoPE block
  kAttention,  // a moving average of its attention weight, as an 8-bit float
};
constexpr int kSlotFields = 3;

struct HeadShape {
  int channels = 0;
  int group = 0;        // query heads per KV head
  int rope_blocks = 0;  // the most that near slots can span
  int key_bits = 8;
  int value_bits = 8;
  int old_blocks = 0;
  int recent_blocks = 0;

  std::size_t sample_count() const { return static_cast<std::size_t>(kSamples) * group; }
  std::size_t header_bytes() const {
    const auto words = static_cast<int>(1 + rope_blocks + sample_count());
    return kernels::round_up(4 * words, kernels::kUnitBytes) +
           kernels::round_up(static_cast<int>(sample_count()) * channels, kernels::kUnitBytes);
  }
  std::size_t old_block_bytes() const {
    return kernels::integer_block_bytes(channels, key_bits) +
           kernels::integer_block_bytes(channels, value_bits) + kSlotFields * kernels::kBlockSlots;
  }
  std::size_t recent_block_bytes() const { return 2 * kernels::integer_block_bytes(channels, 8); }
  std::size_t bytes() const {
    return header_bytes() + old_blocks * old_block_bytes() + recent_blocks * recent_block_bytes();
  }
};

// A view of one head's bytes. In order: the header, the slot fields, the old tier and the recent tier.
struct Head {
  std::uint8_t* data = nullptr;
  HeadShape shape;

  // [rope_blocks + 1]: the end of the far slots, and then of each RoPE block from PositionMap::near_from on.
  std::int32_t* run_ends() const { return reinterpret_cast<std::int32_t*>(data); }
  int far_slots() const { return run_ends()[0]; }
  int old_slots() const { return run_ends()[shape.rope_blocks]; }

  // The sampled queries, indexed by sample_index() * group + the query head's index in the group.
  float& sample_scale(int index) const {
    return reinterpret_cast<float*>(data)[1 + shape.rope_blocks + index];
  }
  std::int8_t* sample(int index) const {
    return reinterpret_cast<std::int8_t*>(data + shape.header_bytes() -
                                          (shape.sample_count() - index) * shape.channels);
  }

  std::uint8_t* slot_field(SlotField field) const {
    return data + shape.header_bytes() +
           static_cast<std::size_t>(field) * shape.old_blocks * kernels::kBlockSlots;
  }
  Tier old() const {
    Tier tier{slot_field(SlotField::kBias) + kSlotFields * shape.old_blocks * kernels::kBlockSlots, nullptr,
              shape.channels, shape.key_bits, shape.value_bits};
    tier.values = tier.keys + shape.old_blocks * tier.key_bytes();
    return tier;
  }
  Tier recent() const {
    Tier tier{data + shape.header_bytes() + shape.old_blocks * shape.old_block_bytes(), nullptr,
              shape.channels};
    tier.values = tier.keys + shape.recent_blocks * tier.key_bytes();
    return tier;
  }

  Bytes bytes() const { return {reinterpret_cast<const std::byte*>(data), shape.bytes()}; }
};

}  // namespace kinglet::cache
