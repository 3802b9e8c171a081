// Deterministic subsampling of a list.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace kinglet {

// Up to `max_count` evenly spaced items, in order. A prefix would be biased: files are often sorted by topic.
template <class Item>
std::vector<Item> evenly_spread(std::vector<Item> all, std::size_t most) {
  const std::size_t count = std::min(most, all.size());
  std::vector<Item> some;
  some.reserve(count);
  for (std::size_t index = 0; index < count; ++index)
    some.push_back(std::move(all[index * all.size() / count]));
  return some;
}

}  // namespace kinglet
