// Decoding waits on memory, and a CPU's own prefetcher stops at every page. So kernels ask for lines ahead.
#pragma once

#include "kernels/kernels.h"
#include "kernels/unroll.h"

namespace kinglet::kernels {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kStreamDistance = 4096;

// Into the second-level cache, which can have more misses in flight than the first.
KINGLET_INLINE void prefetch_far(const void* address, std::size_t offset) {
  __builtin_prefetch(static_cast<const char*>(address) + offset, 0, 2);
}

// For a loop that reads memory in order: call it once for each line read.
KINGLET_INLINE void stream(const void* line) { prefetch_far(line, kStreamDistance); }

KINGLET_INLINE void stream(const void* first, std::size_t bytes) {
  for (std::size_t offset = 0; offset < bytes; offset += kCacheLine)
    prefetch_far(first, kStreamDistance + offset);
}

// The same for a loop that takes turns over several panels. See Kernels::interleaves.
constexpr std::size_t kInterleavedDistance = 512;

KINGLET_INLINE void interleaved_stream(const void* first, std::size_t bytes = kCacheLine) {
  for (std::size_t offset = 0; offset < bytes; offset += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(first) + kInterleavedDistance + offset);
}

// Calls body(panel, column) for each pair of groups, the panels taking turns.
template <class Body>
KINGLET_INLINE void take_turns(Width width, const Panels& weights, const Body& body) {
  for (int panel = 0; panel < weights.count; ++panel)
    interleaved_stream(weights.data + panel * weights.stride, codes_offset(width, weights.columns));
  for (int column = 0; column < weights.columns; column += kPairColumns) {
    for (int panel = 0; panel < weights.count; ++panel) body(panel, column);
  }
}

// For prompts: spreads the fetching of the next call's panels over the tiles of this one.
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
