// A linear layer's weight gradient: the batch's output gradients, transposed, times its inputs.
#pragma once

#include "train/compute/gemm.h"

namespace kinglet::train {

// Each input is normalized and its output gradient is multiplied by the norm, so that a few huge inputs do
// not coarsen the others' quantization. Call the methods in this order; the rows that one returns may be
// changed before the next. Matrices that share an input repeat only the last two.
class WeightGradient {
 public:
  WeightGradient(const ComputeContext& compute, Gemm& gemm, int max_dim);

  // `load` writes one input, and returns its squared norm.
  Rows load_inputs(int rows, int columns, FunctionRef<float(int row, float* input)> load);
  void pack_inputs();
  Rows load_gradients(Rows output_gradient, int outputs);
  void multiply(int first_output, int count, Rows gradient);

 private:
  Gemm& gemm_;
  RowArena arena_;
  MatrixView buffer_;
  std::vector<float> norms_;
  PackedOperand packed_inputs_;  // the inputs, transposed
};

}  // namespace kinglet::train
