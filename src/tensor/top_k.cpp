#include "tensor/top_k.h"

#include <algorithm>
#include <limits>

namespace kinglet::tensor {

// The heap's front is the lowest so far. Soon most blocks hold nothing above it, and are skipped whole.
std::size_t top_k(const kernels::FloatKernels& floats, std::span<const float> scores, std::span<Scored> best,
                  FunctionRef<bool(int)> accepts) {
  constexpr int kBlock = 128;
  auto last = best.begin();
  float threshold = -std::numeric_limits<float>::infinity();
  const auto size = static_cast<int>(scores.size());
  for (int first = 0; first < size; first += kBlock) {
    const int end = std::min(first + kBlock, size);
    if (floats.largest(&scores[first], end - first) <= threshold) continue;
    for (int index = first; index < end; ++index) {
      if (!(scores[index] > threshold) || (accepts && !accepts(index))) continue;
      if (last == best.end()) std::pop_heap(best.begin(), last--);
      *last++ = {scores[index], index};
      std::push_heap(best.begin(), last);
      if (last == best.end()) threshold = best.front().value;
    }
  }
  std::sort_heap(best.begin(), last);
  return last - best.begin();
}

}  // namespace kinglet::tensor
