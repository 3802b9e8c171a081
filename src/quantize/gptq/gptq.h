// Rounds a matrix so that each column makes up for the errors of the columns before it, as GPTQ does (Frantar
// et al.), and for those that earlier layers have left in its input.
#pragma once

#include <array>

#include "quantize/gptq/cholesky.h"
#include "quantize/panels.h"

namespace kinglet::quantize {

// What the matrix's output lacks, times its transformed input, summed over each half of the text:
// [rows][padded columns]. Only what the halves agree on is made up for. Null where nothing is lacking.
using ErrorCorrelation = std::array<train::Rows, 2>;

struct GptqMatrix {
  graph::WeightId weight;
  tensor::BitWidth width;
  std::span<const float> multiplier;
  ErrorCorrelation shortfall{};
};

// Gives `sink` the panels in order.
void quantize_with_gptq(const Job& job, const HessianCholesky& cholesky, const GptqMatrix& rounding,
                        FunctionRef<void(Bytes panels)> sink);

}  // namespace kinglet::quantize
