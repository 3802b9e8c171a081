// Chance that is the same with every standard library, so that a checkpoint goes on alike after an update.
#pragma once

#include <cstdint>
#include <random>

namespace kinglet::train {

// Each `purpose` gets a stream of its own. The engine's numbers are standard; its distributions' are not.
inline std::mt19937_64 random_stream(std::uint64_t seed, std::uint32_t purpose) {
  std::seed_seq seeds = {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32), purpose};
  return std::mt19937_64(seeds);
}

template <class List>
void shuffle(List& list, std::mt19937_64& random) {
  for (std::size_t left = list.size(); left > 1; --left) std::swap(list[left - 1], list[random() % left]);
}

}  // namespace kinglet::train
