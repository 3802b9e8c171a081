// Portable random numbers: std's distributions and shuffle differ between libraries, and a checkpoint must
// resume identically after an update.
#pragma once

#include <cstdint>
#include <random>

namespace kinglet::train {

// Each `stream` is an independent sequence. Use the engine's raw output, which the standard fixes.
inline std::mt19937_64 random_stream(std::uint64_t seed, std::uint32_t stream) {
  std::seed_seq seeds = {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32), stream};
  return std::mt19937_64(seeds);
}

template <class List>
void shuffle(List& list, std::mt19937_64& random) {
  for (std::size_t left = list.size(); left > 1; --left) std::swap(list[left - 1], list[random() % left]);
}

}  // namespace kinglet::train
