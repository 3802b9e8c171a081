// Gathers GPTQ's statistics for the matrices that share one input: the Hessian and the error correlations.
#pragma once

#include "quantize/gptq/activations.h"
#include "quantize/gptq/gptq.h"

namespace kinglet::quantize {

struct HessianStats {
  train::RowArena arena;
  train::Rows hessian;                         // X' X of the transformed input; the lower triangle
  std::vector<ErrorCorrelation> correlations;  // one per op
};

// Both sets of activations are paused before `ops`. `quantized` comes from the quantized model and `exact`
// from the 8-bit reference. If they are the same object, the error correlations are null.
HessianStats gather_hessian(const train::ComputeContext& reference, const CalibrationActivations& exact,
                            const CalibrationActivations& quantized, std::span<const graph::Op> ops,
                            std::span<const float> multiplier, FunctionRef<void()> after_chunk);
// Only the Hessian, of an expert's inputs.
HessianStats gather_hessian(const train::ComputeContext& reference, Samples& inputs,
                            std::span<const float> multiplier);

}  // namespace kinglet::quantize
