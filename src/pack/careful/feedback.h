// Rounds a matrix so that each column makes up for the errors of the columns before it, as GPTQ does (Frantar
// et al.), and for those that earlier layers have left in its input.
#pragma once

#include <array>

#include "pack/careful/curvature.h"
#include "pack/panels.h"

namespace kinglet::packing {

// What the matrix's output lacks, times its transformed input, summed over each half of the text:
// [rows][padded columns]. Only what the halves agree on is made up for. Null where nothing is lacking.
using Shortfall = std::array<train::Rows, 2>;

struct Rounding {
  graph::WeightId weight;
  tensor::Width width;
  std::span<const float> multiplier;
  Shortfall shortfall{};
};

// Gives `sink` the panels in order.
void round_with_feedback(const Job& job, const Curvature& curvature, const Rounding& rounding,
                         FunctionRef<void(Bytes panels)> sink);

}  // namespace kinglet::packing
