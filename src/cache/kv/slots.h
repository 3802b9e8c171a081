// Reads and writes single slots of the kernels' 8-bit blocks, and packs whole blocks to and from fewer bits.
#pragma once

#include "cache/kv/head.h"

namespace kinglet::cache {

// A centered, Hadamard-rotated key or value: its codes times kernels::scale_of(scale).
struct QuantizedVector {
  alignas(64) std::int8_t codes[kernels::kMaxChannels];
  std::uint8_t scale;
};

// These take 8-bit tiers.
void read_key(const Tier& tier, int slot, QuantizedVector& key);
void read_value(const Tier& tier, int slot, QuantizedVector& value);
void write_key(const Tier& tier, int slot, const QuantizedVector& key);
void write_value(const Tier& tier, int slot, const QuantizedVector& value);
void copy_slot(const Tier& from, int from_slot, const Tier& to, int to_slot);
void wipe_slots(const Tier& tier, int first, int end);

// Unpacks the first blocks of a tier of any bit width into an 8-bit one, or packs them back. Packing keeps
// each code's low bits.
void expand_blocks(const kernels::Kernels& path, const Tier& from, int blocks, const Tier& to);
void pack_blocks(const Tier& from, int blocks, const Tier& to);

}  // namespace kinglet::cache
