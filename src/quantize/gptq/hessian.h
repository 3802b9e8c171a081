// What a text shows of the matrices that share one input: the products that rounding with feedback needs.
#pragma once

#include "quantize/gptq/activations.h"
#include "quantize/gptq/gptq.h"

namespace kinglet::quantize {

struct HessianStats {
  train::RowArena tables;
  train::Rows products;                      // of the transformed input with itself; the lower triangle
  std::vector<ErrorCorrelation> shortfalls;  // for each operation
};

// Both fronts stand before `ops`. `rounded` has come through rounded weights and `exact` through the guide's.
// They may be the same, and then nothing is lacking.
HessianStats gather_hessian(const train::ComputeContext& guide, const CalibrationActivations& exact,
                            const CalibrationActivations& rounded, std::span<const graph::Op> ops,
                            std::span<const float> multiplier, FunctionRef<void()> between);

}  // namespace kinglet::quantize
