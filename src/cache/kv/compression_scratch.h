// Scratch for compressing one head: its old slots and then those leaving the recent tier, in order of
// position and unpacked to 8 bits. Each worker has one, in preallocated memory.
#pragma once

#include <span>

#include "cache/layout.h"

namespace kinglet::cache {

struct CompressionScratch {
  // For heads of up to `slot_count` slots in all.
  CompressionScratch(const CacheLayout& layout, int slot_count, std::byte* memory);
  static std::size_t bytes(const CacheLayout& layout, int slot_count) {
    return CompressionScratch(layout, slot_count, nullptr).size;
  }

  int count = 0;
  Tier slots;
  Tier recent;
  std::uint8_t* header;
  int* positions;  // -1 for a far slot, whose key has RoPE at position 0
  float* attention;
  float* biases;

  // Temporaries of Compressor's stages.
  float* scores;  // [kernels::kQueryTile][stride]
  std::size_t stride;
  float* usage;
  float* novelty;
  float* worth;
  int* order;
  int* merge_targets;  // by slot: itself if it survives, the slot that it merges into, or kEvicted

  std::size_t size = 0;

  static constexpr int kEvicted = -1;
};

}  // namespace kinglet::cache
