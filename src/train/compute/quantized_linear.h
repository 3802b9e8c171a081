// Both directions of a linear layer, through its packed weights.
#pragma once

#include <span>
#include <vector>

#include "tensor/matmul.h"
#include "train/compute/compute_context.h"

namespace kinglet::train {

// A product has three parts: begin it, set each row from inside ComputeContext::for_each_row, and run it.
class QuantizedLinear {
 public:
  // `width` is the most rows or columns of any matrix.
  QuantizedLinear(const ComputeContext& compute, int width);
  static std::size_t bytes(const ComputeContext& compute, int width);

  struct Output {
    tensor::Matrix matrix;
    const float* bias = nullptr;
    Rows rows;
    bool adds = false;  // to what `rows` holds, in place of a bias
  };

  void begin_forward(const tensor::Matrix& matrix, int rows);
  void begin_backward(const tensor::Matrix& matrix, int rows);
  void set(int row, const float* x, int worker) const { operand_.set(row, x, memory_[worker]); }

  // A few matrices that share the first one's multiplier. It may be run again for more.
  void forward(std::span<const Output> outputs) const;
  // The rows that were set are gradients of the matrix's output, and `out` gets those of its input.
  void backward(const tensor::Matrix& matrix, Rows out, bool adds) const;

 private:
  tensor::Matrix transpose(const tensor::Matrix& matrix, int first, int count, int worker) const;

  ComputeContext compute_;
  int width_;
  int rows_ = 0;
  std::vector<float> ones_;
  tensor::Operand operand_;
  std::vector<tensor::TaskMemory> memory_;  // by worker
  std::vector<Pages> tiles_;                // by worker: transposed panels, then the floats of one
};

}  // namespace kinglet::train
