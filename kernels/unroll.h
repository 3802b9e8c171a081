// Helpers that turn run-time counts into compile-time tile sizes, so that accumulators stay in registers.
#pragma once

#include <cstddef>
#include <cstdint>

#define KINGLET_INLINE [[gnu::always_inline]] static inline
#define KINGLET_UNROLL _Pragma("GCC unroll 32")

namespace kinglet::kernels {

// Calls body.operator()<count>(), for a count from Min to Max.
template <int Max, int Min = 1, class Body>
KINGLET_INLINE void with_constant(int count, const Body& body) {
  if constexpr (Max > Min) {
    if (count < Max) return with_constant<Max - 1, Min>(count, body);
  }
  body.template operator()<Max>();
}

// Covers [0, count) with calls of body.operator()<size>(first): whole tiles, then a smaller one.
template <int Tile, class Body>
KINGLET_INLINE void for_tiles(int count, const Body& body) {
  for (int first = 0; first < count; first += Tile) {
    with_constant<Tile>(count - first, [&]<int Size>() { body.template operator()<Size>(first); });
  }
}

KINGLET_INLINE int tiles_for(int count, int tile) { return (count + tile - 1) / tile; }

// The same with as many tiles, but of about equal size, since a very small tile is slow. Each starts at a
// multiple of Step, which divides Tile. `count` is at least Least, so smaller tiles need no code.
template <int Tile, int Least = 1, int Step = 1, class Body>
KINGLET_INLINE void for_even_tiles(int count, const Body& body) {
  constexpr int kLeastOfSeveral = (Tile + 1) / 2 - (Step - 1);
  for (int first = 0, tiles = tiles_for(count, Tile); tiles > 0; --tiles) {
    const int size = tiles == 1 ? count - first : tiles_for(count - first, tiles * Step) * Step;
    with_constant<Tile, (Least < kLeastOfSeveral ? Least : kLeastOfSeveral)>(
        size, [&]<int Size>() { body.template operator()<Size>(first); });
    first += size;
  }
}

// An optimization barrier for a pointer. Without it, GCC keeps, and spills, every address derived from it.
template <class Value>
KINGLET_INLINE Value* opaque(Value* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// No load moves across this, or is shared across it. Early loads would push a tile's sums out of registers.
KINGLET_INLINE void keep_loads_apart() { asm volatile("" : : : "memory"); }

KINGLET_INLINE int smaller(int a, int b) { return a < b ? a : b; }

// Splits `columns` into the fewest blocks of at most `max_size`, about equal, and returns their size.
KINGLET_INLINE int block_size(int columns, int max_size, int step) {
  const int blocks = (columns + max_size - 1) / max_size;
  return ((columns + blocks - 1) / blocks + step - 1) / step * step;
}

KINGLET_INLINE std::int32_t four_bytes(const void* address) {
  std::int32_t bytes = 0;
  __builtin_memcpy(&bytes, address, sizeof bytes);
  return bytes;
}

}  // namespace kinglet::kernels
