// What a text shows of the matrices that share one input: the products that rounding with feedback needs.
#pragma once

#include "pack/careful/feedback.h"
#include "pack/careful/front.h"

namespace kinglet::packing {

struct Evidence {
  train::Tables tables;
  train::Rows products;               // of the transformed input with itself; the lower triangle
  std::vector<Shortfall> shortfalls;  // for each operation
};

// Both fronts stand before `ops`. `rounded` has come through rounded weights and `exact` through the guide's.
// They may be the same, and then nothing is lacking.
Evidence gather_evidence(const train::Machine& guide, const Front& exact, const Front& rounded,
                         std::span<const graph::Op> ops, std::span<const float> multiplier,
                         FunctionRef<void()> between);

}  // namespace kinglet::packing
