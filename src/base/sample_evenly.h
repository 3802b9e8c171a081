// Deterministic subsampling of a list.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace kinglet {

// Up to `max_count` evenly spaced items, in order. A prefix would be biased: files are often sorted by topic.
template <class Item>
std::vector<Item> sample_evenly(std::vector<Item> items, std::size_t max_count) {
  const std::size_t count = std::min(max_count, items.size());
  std::vector<Item> sample;
  sample.reserve(count);
  for (std::size_t index = 0; index < count; ++index)
    sample.push_back(std::move(items[index * items.size() / count]));
  return sample;
}

}  // namespace kinglet
