// Prefetching that overlaps reading the weights with multiplying them. A core has room for only a few dozen
// misses, so prefetches in a burst stall it as loads would. These are spread evenly over the multiply loops.
#pragma once

#include "kernels/prefetch.h"

namespace kinglet::kernels {
namespace {

enum class Cache : std::uint8_t { kL2 = 2, kL1 = 3 };  // as __builtin_prefetch numbers them

// A cursor on a stream for each panel, which moves by one panel's length in a call of a MatmulKernel.
struct Lookahead {
  const std::uint8_t* next = nullptr;  // in the first stream
  std::size_t stride = 0;
  std::size_t step = 0;

  template <Cache kCache, int kStreams = kTaskPanels>
  [[gnu::always_inline]] void fetch() {
    KINGLET_UNROLL
    for (int panel = 0; panel < kStreams; ++panel)
      __builtin_prefetch(next + panel * stride, 0, static_cast<int>(kCache));
    next = opaque(next + step);
  }

  // Spreads kFetches calls over the kTurns turns of an unrolled loop.
  template <Cache kCache, int kFetches, int kTurns>
  [[gnu::always_inline]] void fetch_share(int turn) {
    KINGLET_UNROLL
    for (int i = turn * kFetches / kTurns; i < (turn + 1) * kFetches / kTurns; ++i) fetch<kCache>();
  }
};

// For a call that works through `block` columns of all its panels at a time. It should fetch at least once
// for each cache line of a panel; `fetches` is how often it will.
[[gnu::always_inline]] inline Lookahead look_ahead(BitWidth bits, const Panels& weights, int block,
                                                   int fetches) {
  const std::size_t bytes = panel_bytes(bits, weights.columns);
  const std::size_t step = (bytes - 1) / fetches + 1;
  if (weights.next != nullptr) return {weights.next, 0, step};
  // The next task continues each panel of a spaced task. Otherwise it starts after the last.
  const std::size_t lead = weights.stride == bytes
                               ? bytes * static_cast<std::size_t>(weights.count)
                               : codes_offset(bits, weights.columns) + code_bytes(bits, block);
  return {weights.data + lead, weights.stride, step};
}

// The columns in a block of packed weights. Short blocks keep all the panels streaming and the lookahead in
// L1, and long ones spread the cost of loading and storing a tile's sums.
[[gnu::always_inline]] inline int packed_block(int columns, int tokens) {
  return block_size(columns, tokens <= 4 ? 256 : tokens <= 8 ? 512 : 1024, kPairColumns);
}

}  // namespace
}  // namespace kinglet::kernels
