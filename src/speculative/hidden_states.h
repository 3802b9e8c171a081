// Stores the target model's hidden states as int8. Each group of channels is Hadamard-rotated and has its own
// scale, so that the residual stream's few outlier channels cost precision only within their groups.
#pragma once

#include <cstddef>

#include "kernels/kernels.h"

namespace kinglet::speculative {

std::size_t state_bytes(int hidden_size);

// `stored` is aligned for floats.
void store_state(const kernels::Kernels& path, const float* state, int hidden_size, std::byte* stored);
void load_state(const kernels::Kernels& path, const std::byte* stored, int hidden_size, float* state);

// Scales a state to a root mean square of 1, and then gives each channel a mean of 0 and a variance of 1.
struct Standardizer {
  const float* factors = nullptr;  // [hidden size]
  const float* offsets = nullptr;  //

  // The one at `index` among several stored end to end.
  static Standardizer at(const float* all, int hidden_size, int index) {
    return {all + 2 * index * hidden_size, all + (2 * index + 1) * hidden_size};
  }
  void apply(const kernels::Kernels& path, int hidden_size, float* state) const;
};

constexpr float kNormEpsilon = 1e-6F;

}  // namespace kinglet::speculative
