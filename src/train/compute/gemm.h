// GEMM on float matrices through the int8 kernels, which are several times faster than the float ones and
// precise enough for training. For a model packed as f32, it stays in floats.
#pragma once

#include <deque>

#include "train/compute/compute_context.h"

namespace kinglet::train {

// Allocates zeroed matrices that live as long as the arena.
class RowArena {
 public:
  Rows make(int rows, int columns);

 private:
  std::deque<Pages> pages_;
};

// A matrix as it lies in memory, or its transpose.
struct MatrixView {
  Rows data;
  int rows = 0;
  int columns = 0;
  bool is_transposed = false;

  MatrixView transposed() const { return {data, columns, rows, !is_transposed}; }
};

class PackedOperand {
 public:
  const tensor::Matrix& matrix() const { return matrix_; }

 private:
  friend class Gemm;

  Pages pages_;
  tensor::Matrix matrix_;
};

class Gemm {
 public:
  // `max_columns` bounds the columns of every view.
  Gemm(const ComputeContext& compute, int max_columns);

  const ComputeContext& compute() const { return compute_; }
  const kernels::FloatKernels& floats() const { return compute_.floats(); }
  const float* ones() const { return ones_.data(); }

  // An operand with room for a matrix of this size. pack() enlarges one that is too small.
  PackedOperand make_operand(int rows, int columns) const;
  void pack(const MatrixView& view, PackedOperand& packed);
  void pack(const MatrixView& view, tensor::BitWidth bits, PackedOperand& packed);  // k8 or kF32
  // out[i][j] = left's row i times right's row j, plus bias[j].
  void multiply(const MatrixView& left, const PackedOperand& right, Rows out, const float* bias = nullptr);
  void multiply(const MatrixView& left, const MatrixView& right, Rows out);
  void reserve_right(int rows, int columns) { temporary_ = make_operand(rows, columns); }  // for that call
  // The same for any packed matrix, optionally accumulating into the output.
  void multiply(const MatrixView& left, const QuantizedLinear::Output& right);

 private:
  tensor::BitWidth default_bits() const;
  Rows rows_of(const MatrixView& view, int first, int count, int worker) const;

  ComputeContext compute_;
  QuantizedLinear linear_;
  std::vector<float> ones_;
  RowArena arena_;
  std::vector<Rows> scratch_;  // by worker: a panel's rows, one more, and one for its bytes
  PackedOperand temporary_;
};

}  // namespace kinglet::train
