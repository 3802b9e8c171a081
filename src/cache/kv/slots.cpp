#include "cache/kv/slots.h"

#include <algorithm>
#include <cstring>

namespace kinglet::cache {
namespace {

using kernels::byte_index;
using kernels::kBlockSlots;
using kernels::kPanelRows;
using kernels::kSlotScaleBytes;
using kernels::kUnitBytes;
using kernels::kUnitColumns;
using kernels::kUnitsPerPack;

// A key is one lane of each unit of a panel.
std::uint8_t* key_lane(const Tier& tier, int slot) {
  return tier.key_block(slot) + kSlotScaleBytes + byte_index(slot % kBlockSlots, 0, tier.channels);
}

// A value is one byte of each lane of a unit, for each panel of channels.
std::uint8_t* value_unit(const Tier& tier, int slot) {
  return tier.value_block(slot) + kSlotScaleBytes + slot % kBlockSlots / kUnitColumns * kUnitBytes;
}

using Lanes [[gnu::vector_size(16)]] = std::uint32_t;

Lanes load_lanes(const std::uint8_t* address) {
  Lanes lanes;
  std::memcpy(&lanes, address, sizeof lanes);
  return lanes;
}

void store_lanes(std::uint8_t* address, Lanes lanes) { std::memcpy(address, &lanes, sizeof lanes); }

template <int kBits>
void pack_units(const std::uint8_t* units, int count, std::uint8_t* out) {
  constexpr std::uint32_t kEachByte = 0x01010101;
  for (int first = 0; first < count; first += kUnitsPerPack) {
    for (std::size_t part = 0; part < kUnitBytes; part += sizeof(Lanes)) {
      const auto code = [&](int unit) {
        return load_lanes(units + unit * kUnitBytes + part) & (((1U << kBits) - 1) * kEachByte);
      };
      for (int i = 0; i < kBits; ++i) {
        Lanes packed = kBits == 2
                           ? code(4 * i) | code(4 * i + 1) << 2 | code(4 * i + 2) << 4 | code(4 * i + 3) << 6
                           : code(2 * i) | code(2 * i + 1) << 4;
        if (kBits == 3) packed |= (code(6) >> i & kEachByte) << 3 | (code(7) >> i & kEachByte) << 7;
        store_lanes(out + i * kUnitBytes + part, packed);
      }
    }
    units += kUnitsPerPack * kUnitBytes;
    out += kBits * kUnitBytes;
  }
}

void pack_block(const std::uint8_t* block, int channels, int bits, std::uint8_t* out) {
  std::memcpy(out, block, bits == 8 ? kernels::integer_block_bytes(channels, 8) : kSlotScaleBytes);
  if (bits == 4) pack_units<4>(block + kSlotScaleBytes, channels, out + kSlotScaleBytes);
  if (bits == 3) pack_units<3>(block + kSlotScaleBytes, channels, out + kSlotScaleBytes);
  if (bits == 2) pack_units<2>(block + kSlotScaleBytes, channels, out + kSlotScaleBytes);
}

void expand_block(const kernels::Kernels& path, const std::uint8_t* block, int channels, int bits,
                  std::uint8_t* out) {
  std::memcpy(out, block, bits == 8 ? kernels::integer_block_bytes(channels, 8) : kSlotScaleBytes);
  if (bits == 8) return;
  path.floats->expand(block + kSlotScaleBytes, bits, channels,
                      reinterpret_cast<std::int8_t*>(out + kSlotScaleBytes));
}

}  // namespace

void read_key(const Tier& tier, int slot, QuantizedVector& key) {
  key.scale = tier.key_block(slot)[slot % kBlockSlots];
  const std::uint8_t* lane = key_lane(tier, slot);
  for (int channel = 0, end = tier.channels; channel < end; channel += kUnitColumns, lane += kUnitBytes)
    std::memcpy(key.codes + channel, lane, kUnitColumns);
}

void write_key(const Tier& tier, int slot, const QuantizedVector& key) {
  tier.key_block(slot)[slot % kBlockSlots] = key.scale;
  std::uint8_t* lane = key_lane(tier, slot);
  for (int channel = 0, end = tier.channels; channel < end; channel += kUnitColumns, lane += kUnitBytes)
    std::memcpy(lane, key.codes + channel, kUnitColumns);
}

void read_value(const Tier& tier, int slot, QuantizedVector& value) {
  value.scale = tier.value_block(slot)[slot % kBlockSlots];
  const std::uint8_t* lanes = value_unit(tier, slot) + slot % kUnitColumns;
  for (int first = 0, end = tier.channels; first < end;
       first += kPanelRows, lanes += kPanelRows * kBlockSlots) {
#pragma GCC unroll 16
    for (int row = 0; row < kPanelRows; ++row)
      value.codes[first + row] = static_cast<std::int8_t>(lanes[row * kUnitColumns]);
  }
}

// Byte by byte, since other threads may be writing the neighboring slots.
void write_value(const Tier& tier, int slot, const QuantizedVector& value) {
  tier.value_block(slot)[slot % kBlockSlots] = value.scale;
  std::uint8_t* lanes = value_unit(tier, slot) + slot % kUnitColumns;
  for (int first = 0, end = tier.channels; first < end;
       first += kPanelRows, lanes += kPanelRows * kBlockSlots) {
#pragma GCC unroll 16
    for (int row = 0; row < kPanelRows; ++row)
      lanes[row * kUnitColumns] = static_cast<std::uint8_t>(value.codes[first + row]);
  }
}

void copy_slot(const Tier& from, int from_slot, const Tier& to, int to_slot) {
  const int channels = from.channels;
  const std::uint8_t* source_key = key_lane(from, from_slot);
  std::uint8_t* target_key = key_lane(to, to_slot);
  const std::uint8_t* source_value = value_unit(from, from_slot);
  std::uint8_t* target_value = value_unit(to, to_slot);
  const int down = from_slot % kUnitColumns * 8;
  const int up = to_slot % kUnitColumns * 8;
  to.key_block(to_slot)[to_slot % kBlockSlots] = from.key_block(from_slot)[from_slot % kBlockSlots];
  to.value_block(to_slot)[to_slot % kBlockSlots] = from.value_block(from_slot)[from_slot % kBlockSlots];
  for (int first = 0; first < channels; first += kPanelRows) {
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) {
      const int lane = (first / kUnitColumns + part) * kUnitBytes;
      std::memcpy(target_key + lane, source_key + lane, kUnitColumns);
      const std::size_t at = first * kBlockSlots + part * sizeof(Lanes);
      const Lanes moved = (load_lanes(source_value + at) >> down & 0xFF) << up;
      store_lanes(target_value + at, (load_lanes(target_value + at) & ~(0xFFU << up)) | moved);
    }
  }
}

void wipe_slots(const Tier& tier, int first, int end) {
  constexpr QuantizedVector kZero{};
  for (int slot = first; slot < end;) {
    if (slot % kBlockSlots == 0 && slot + kBlockSlots <= end) {
      std::memset(tier.key_block(slot), 0, tier.key_bytes());
      std::memset(tier.value_block(slot), 0, tier.value_bytes());
      slot += kBlockSlots;
    } else {
      write_key(tier, slot, kZero);
      write_value(tier, slot++, kZero);
    }
  }
}

void expand_blocks(const kernels::Kernels& path, const Tier& from, int blocks, const Tier& to) {
  for (int slot = 0; slot < blocks * kBlockSlots; slot += kBlockSlots) {
    expand_block(path, from.key_block(slot), from.channels, from.key_bits, to.key_block(slot));
    expand_block(path, from.value_block(slot), from.channels, from.value_bits, to.value_block(slot));
  }
}

void pack_blocks(const Tier& from, int blocks, const Tier& to) {
  for (int slot = 0; slot < blocks * kBlockSlots; slot += kBlockSlots) {
    pack_block(from.key_block(slot), from.channels, to.key_bits, to.key_block(slot));
    pack_block(from.value_block(slot), from.channels, to.value_bits, to.value_block(slot));
  }
}

}  // namespace kinglet::cache
