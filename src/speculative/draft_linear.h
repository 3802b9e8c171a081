// The draft's products: a few rows at a time, on the model's threads.
#pragma once

#include <span>
#include <vector>

#include "base/workers.h"
#include "graph/modules.h"
#include "tensor/matmul.h"

namespace kinglet::speculative {

// What a draft borrows of its model.
struct Target {
  const kernels::Kernels& path;
  const tensor::Matrix& head;
  Workers& workers;
  int threads;
  Work& work;  // to add to
};

class DraftLinear {
 public:
  DraftLinear(const Target& target, const tensor::BatchLimits& limits);
  static std::size_t bytes(const Target& target, const tensor::BatchLimits& limits);

  void multiply(const tensor::Matrix& matrix, kernels::Strided<float> in, int rows,
                kernels::Strided<float> out);
  // For the last product's one input again, and some of the matrix's panels alone.
  void multiply_panels(const tensor::Matrix& matrix, std::span<const int> panels, float* out) const;
  void free_scratch() const;

 private:
  void run(const tensor::Matrix& matrix, const tensor::Task& task, int rows, kernels::Strided<float> out,
           int worker) const;

  Target target_;
  tensor::Operand operand_;
  std::vector<tensor::TaskMemory> memory_;  // by worker
};

}  // namespace kinglet::speculative
