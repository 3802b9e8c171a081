// One head laid out for compressing: its old slots and then those that are aging, in order and all as bytes.
// Every worker has one, in memory that is reserved beforehand.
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
  int* positions;  // -1 once a key has been turned to the far position
  float* attention;
  float* biases;

  // Working room for the stages.
  float* scores;  // [kernels::kQueryTile][stride]
  std::size_t stride;
  float* use;
  float* novelty;
  float* worth;
  int* order;
  int* hosts;  // where each slot ends up: itself, another, or kNowhere

  std::size_t size = 0;

  static constexpr int kNowhere = -1;
};

}  // namespace kinglet::cache
