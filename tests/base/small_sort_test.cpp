// The small sorts, against the standard library's.
#include "base/small_sort.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace kinglet {
namespace {

RC_GTEST_PROP(SmallSort, AgreesWithStableSort, (const std::vector<int>& values)) {
  const auto last_bits = [](int value) { return value & 3; };
  std::vector<int> expected = values;
  std::vector<int> sorted = values;
  std::ranges::stable_sort(expected, {}, last_bits);
  insertion_sort(sorted, last_bits);
  RC_ASSERT(sorted == expected);
  std::ranges::stable_sort(expected);
  heap_sort(sorted);
  RC_ASSERT(sorted == expected);
}

}  // namespace
}  // namespace kinglet
