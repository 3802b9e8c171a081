// Inline assembly that fixes the order of instructions. A tile uses nearly all 32 registers, and compilers
// would hoist its loads and spill its sums, each version in its own way. So multiplies are barriers: neither
// another multiply nor any load may be moved across one.
#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>

#include "kernels/unroll.h"

#define KINGLET_IN_ORDER(instruction, result, ...) asm volatile(instruction : result : __VA_ARGS__ : "memory")

// Cortex cores clear with the `.2d` form at no cost, but Apple's assembler warns of it.
#ifdef __APPLE__
#define KINGLET_CLEAR "movi %0.16b, #0"
#else
#define KINGLET_CLEAR "movi %0.2d, #0"
#endif

namespace kinglet::kernels::neon {
namespace {

// Forces `value` to be computed here. Compilers would delay it until its use, where an in-order core stalls.
template <class Vector>
[[gnu::always_inline]] inline void pin(Vector& value) {
  asm volatile("" : "+w"(value));
}

// Zeroes the sums. The constraint claims to read them, so that GCC keeps them in the same register.
template <class Vector>
[[gnu::always_inline]] inline void clear(Vector& sums) {
  asm volatile(KINGLET_CLEAR : "+w"(sums));
}

// Zeros made at the point of use, so that they hold no register for the whole loop.
[[gnu::always_inline]] inline int16x8_t fresh_zeros() {
  int16x8_t zeros;
  asm volatile(KINGLET_CLEAR : "=w"(zeros));
  return zeros;
}

[[gnu::always_inline]] inline void add_scaled(int32x4_t& totals, int32x4_t sums, int32x4_t steps) {
  KINGLET_IN_ORDER("mla %0.4s, %1.4s, %2.4s", "+w"(totals), "w"(sums), "w"(steps));
}

// Stops the compiler from deriving one address from another, which costs an addition for each load.
template <class Value>
[[gnu::always_inline]] inline void keep_in_register(Value& value) {
  asm("" : "+r"(value));
}

// A tile's inputs: a register for each row, and one offset for all.
template <int kRows>
struct InputRows {
  const std::int8_t* rows[kRows];
  std::size_t column = 0;

  [[gnu::always_inline]] InputRows(const std::int8_t* first, std::size_t stride) {
    KINGLET_UNROLL
    for (int row = 0; row < kRows; ++row) {
      rows[row] = first + row * stride;
      keep_in_register(rows[row]);
    }
  }

  const std::int8_t* at(int row) const { return rows[row] + column; }

  void advance(int columns) {
    column += columns;
    keep_in_register(column);
  }
};

}  // namespace
}  // namespace kinglet::kernels::neon
