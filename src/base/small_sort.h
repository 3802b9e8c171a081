// Sorts that allocate nothing and compile to little code: each use of std::sort adds 3 to 5 kB to an app.
#pragma once

#include <algorithm>
#include <functional>

namespace kinglet {

// For lists that are seldom sorted. Equal keys end up in any order.
template <class Range, class Key = std::identity>
void heap_sort(Range&& range, Key key = {}) {
  std::ranges::make_heap(range, {}, key);
  std::ranges::sort_heap(range, {}, key);
}

// For short lists. Equal keys keep their order.
template <class Range, class Key = std::identity>
void insertion_sort(Range&& range, Key key = {}) {
  for (auto next = range.begin(); next != range.end(); ++next) {
    for (auto at = next; at != range.begin() && std::invoke(key, at[0]) < std::invoke(key, at[-1]); --at)
      std::iter_swap(at, at - 1);
  }
}

}  // namespace kinglet
