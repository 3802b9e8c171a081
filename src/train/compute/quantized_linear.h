// A linear layer's forward pass and input gradient, computed directly on its quantized weights.
#pragma once

#include <span>
#include <vector>

#include "tensor/matmul.h"
#include "train/compute/compute_context.h"

namespace kinglet::train {

// A matmul takes three steps: begin_*(), set() for each row from inside ComputeContext::for_each_row, and
// then forward() or backward().
class QuantizedLinear {
 public:
  // `max_dim` bounds the rows and the columns of every matrix.
  QuantizedLinear(const ComputeContext& compute, int max_dim);
  static std::size_t bytes(const ComputeContext& compute, int max_dim);

  struct Output {
    tensor::Matrix matrix;
    const float* bias = nullptr;
    Rows rows;
    bool accumulate = false;  // into `rows`, in place of adding a bias
  };

  void begin_forward(const tensor::Matrix& matrix, int rows);
  void begin_backward(const tensor::Matrix& matrix, int rows);
  void set(int row, const float* x, int worker) const { operand_.set(row, x, memory_[worker]); }

  // Multiplies by a few matrices that share the first one's multiplier. It may be called again for more.
  void forward(std::span<const Output> outputs) const;
  // The rows that were set are gradients of the matrix's output, and `out` gets those of its input.
  void backward(const tensor::Matrix& matrix, Rows out, bool accumulate) const;

 private:
  tensor::Matrix transpose(const tensor::Matrix& matrix, int first, int count, int worker) const;

  ComputeContext compute_;
  int max_dim_;
  int rows_ = 0;
  std::vector<float> ones_;
  tensor::MatmulInput operand_;
  std::vector<tensor::TaskScratch> memory_;  // by worker
  std::vector<Pages> tiles_;                 // by worker: transposed panels, then the floats of one
};

}  // namespace kinglet::train
