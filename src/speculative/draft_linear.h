// The draft head's quantized matmuls: a few rows at a time, on the model's threads.
#pragma once

#include <span>

#include "base/workers.h"
#include "graph/modules.h"
#include "tensor/quantized_linear.h"

namespace kinglet::speculative {

// What a draft head borrows from its target model.
struct Target {
  const kernels::Kernels& path;
  const tensor::Matrix& head;
  Workers& workers;
  int threads;
  Work& work;  // accumulates the draft's traffic
};

class DraftLinear {
 public:
  DraftLinear(const Target& target, const tensor::BatchLimits& limits);

  void multiply(const tensor::Matrix& matrix, kernels::Strided<float> in, int rows,
                kernels::Strided<float> out);
  // Multiplies only some of the matrix's panels, by the single input row of the last multiply().
  void multiply_panels(const tensor::Matrix& matrix, std::span<const int> panels, float* out) const;
  void free_scratch() const { linear_.free_scratch(); }

 private:
  Target target_;
  tensor::QuantizedLinear linear_;
};

}  // namespace kinglet::speculative
