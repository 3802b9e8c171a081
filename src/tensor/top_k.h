// Selects the highest of many scores, such as a row of logits.
#pragma once

#include <span>

#include "base/function_ref.h"
#include "kernels/kernels.h"

namespace kinglet::tensor {

struct Scored {
  float value;
  int index;

  bool operator<(const Scored& other) const {  // the highest first
    return value > other.value || (value == other.value && index < other.index);
  }
};

// Fills the start of `best`, which is not empty, in order. Returns how many: NaN and -infinity are left out.
// So are those that `accepts` refuses. It is asked only about scores that are among the best so far.
std::size_t top_k(const kernels::FloatKernels& floats, std::span<const float> scores, std::span<Scored> best,
                  FunctionRef<bool(int index)> accepts = {});

}  // namespace kinglet::tensor
