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

// Prefetches ahead of a sequential read. Call it once for each cache line read.
KINGLET_INLINE void stream(const void* line) { prefetch_far(line, kStreamDistance); }

KINGLET_INLINE void stream(const void* first, std::size_t bytes) {
  for (std::size_t offset = 0; offset < bytes; offset += kCacheLine)
    prefetch_far(first, kStreamDistance + offset);
}

// The same for a loop that interleaves several panels: see Kernels::interleaves. A second prefetch moves each
// line on into L1. With only the near one, a Zen 4 core reads a quarter less.
constexpr std::size_t kInterleavedFar = 2560;
constexpr std::size_t kInterleavedNear = 512;

KINGLET_INLINE void interleaved_stream(const void* first, std::size_t bytes = kCacheLine) {
  for (std::size_t offset = 0; offset < bytes; offset += kCacheLine) {
    prefetch_far(first, kInterleavedFar + offset);
    __builtin_prefetch(static_cast<const char*>(first) + kInterleavedNear + offset);
  }
}

// Panels that a loop reads interleaved, a line at a time. If a call has too few, its last one is repeated.
template <int kPanels>
struct InterleavedPanels {
  const std::uint8_t* data[kPanels];
  int index[kPanels];
};

template <int kPanels>
KINGLET_INLINE InterleavedPanels<kPanels> interleave_panels(BitWidth bits, const Panels& weights, int first) {
  InterleavedPanels<kPanels> panels;
  KINGLET_UNROLL
  for (int panel = 0; panel < kPanels; ++panel) {
    panels.index[panel] = smaller(first + panel, weights.count - 1);
    panels.data[panel] = weights.data + panels.index[panel] * weights.stride;
    interleaved_stream(panels.data[panel], codes_offset(bits, weights.columns));
  }
  return panels;
}

// For prefill: spreads the prefetching of the next call's panels over this call's tiles, `share` bytes each.
struct NextPanels {
  const std::uint8_t* next;
  std::size_t share;
};

KINGLET_INLINE NextPanels next_panels(const Panels& weights, int tiles) {
  const std::size_t bytes = weights.stride * static_cast<std::size_t>(weights.count);
  return {weights.data + bytes, (bytes / kCacheLine / static_cast<std::size_t>(tiles) + 1) * kCacheLine};
}

KINGLET_INLINE void fetch_share(NextPanels& panels) {
  for (std::size_t offset = 0; offset < panels.share; offset += kCacheLine) prefetch_far(panels.next, offset);
  panels.next += panels.share;
}

}  // namespace kinglet::kernels
