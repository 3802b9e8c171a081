// Software prefetching. Decoding is memory-bound, and the hardware prefetcher stops at every page boundary.
#pragma once

#include "kernels/kernels.h"
#include "kernels/unroll.h"

namespace kinglet::kernels {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kStreamDistance = 4096;

// Prefetches into L2, which can have more misses in flight than L1.
KINGLET_INLINE void prefetch_far(const void* address, std::size_t offset) {
  __builtin_prefetch(static_cast<const char*>(address) + offset, 0, 2);
}

// Prefetches a few floats that are needed soon.
KINGLET_INLINE void prefetch_floats(const float* first, int count) {
  for (int i = 0; i < count; i += kCacheLine / sizeof(float)) __builtin_prefetch(first + i);
}

// Prefetches ahead of a sequential read. Call it once for each cache line read.
KINGLET_INLINE void stream(const void* line) { prefetch_far(line, kStreamDistance); }

KINGLET_INLINE void stream(const void* first, std::size_t bytes) {
  for (std::size_t offset = 0; offset < bytes; offset += kCacheLine)
    prefetch_far(first, kStreamDistance + offset);
}

}  // namespace kinglet::kernels
