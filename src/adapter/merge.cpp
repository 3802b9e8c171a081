#include "adapter/merge.h"

#include <algorithm>

#include "base/error.h"
#include "tensor/matrix.h"

namespace kinglet::adapter {

// The build forbids FMA contraction, so these sums, and the checkpoint's hash, are the same on every CPU.
void merge_into(const LowRank& layer, const graph::WeightSpec& spec, int first, std::span<float> out) {
  const std::size_t columns = spec.columns;
  for (std::size_t component = 0; component < static_cast<std::size_t>(layer.rank); ++component) {
    const float* down = &layer.down[component * columns];
    for (std::size_t row = 0; row < out.size() / columns; ++row) {
      const float up = layer.up[component * spec.rows + first + row];
      for (std::size_t column = 0; column < columns; ++column)
        out[row * columns + column] += up * down[column];
    }
  }
  if (!tensor::all_finite(out))
    fail(ErrorCode::kDamaged, "merging the adapter overflows {}. Check its weights and its alpha.",
         spec.name);
}

}  // namespace kinglet::adapter
