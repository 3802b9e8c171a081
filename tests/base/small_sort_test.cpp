// The small sorts, against the standard library's.
#include "base/small_sort.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace kinglet {
namespace {

RC_GTEST_PROP(SmallSort, AgreesWithTheStandardOrder, (const std::vector<int>& values)) {
  const auto last_bits = [](int value) { return value & 3; };
  std::vector<int> expected;
  std::vector<int> sorted = values;
  for (int key = 0; key < 4; ++key)
    std::ranges::copy_if(values, std::back_inserter(expected),
                         [&](int value) { return last_bits(value) == key; });
  insertion_sort(sorted, last_bits);
  RC_ASSERT(sorted == expected);
  std::ranges::sort(expected);
  heap_sort(sorted);
  RC_ASSERT(sorted == expected);
}

}  // namespace
}  // namespace kinglet
