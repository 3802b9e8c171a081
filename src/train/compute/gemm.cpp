#include "train/compute/gemm.h"

#include <cstring>

#include "kernels/prefetch.h"
#include "tensor/panel_writer.h"
#include "tensor/rows.h"

namespace kinglet::train {
namespace {

using kernels::kPanelRows;
using tensor::BitWidth;

constexpr int kMaxRows = 240;              // of `left` at a time,
constexpr int kMaxOperandBytes = 600'000;  // so that they stay in the L2 cache

using Quad = float __attribute__((vector_size(16)));

void transpose_four(Rows in, Rows out) {
  Quad rows[4];
  for (int row = 0; row < 4; ++row) std::memcpy(&rows[row], in[row], sizeof(Quad));
  const Quad pairs[4] = {__builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5),
                         __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5),
                         __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7),
                         __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7)};
  const Quad columns[4] = {__builtin_shufflevector(pairs[0], pairs[1], 0, 1, 4, 5),
                           __builtin_shufflevector(pairs[0], pairs[1], 2, 3, 6, 7),
                           __builtin_shufflevector(pairs[2], pairs[3], 0, 1, 4, 5),
                           __builtin_shufflevector(pairs[2], pairs[3], 2, 3, 6, 7)};
  for (int row = 0; row < 4; ++row) std::memcpy(out[row], &columns[row], sizeof(Quad));
}

}  // namespace

Rows RowArena::make(int rows, int columns) {
  const std::size_t stride = tensor::stride_for(columns);
  return {pages_.emplace_back(rows * stride * sizeof(float)).as<float>(), stride};
}

Gemm::Gemm(const ComputeContext& compute, int max_columns)
    : compute_(compute.with_capacity(kMaxRows)),
      linear_(compute_.make_linear(max_columns)),
      ones_(kernels::round_up(max_columns, kernels::kPairColumns), 1) {
  for (int worker = 0; worker < compute.workers.count(); ++worker)
    scratch_.push_back(arena_.make(kPanelRows + 2, max_columns));
}

// Returns up to one panel's rows of `view`. Those of a transposed view are copied to the worker's scratch.
Rows Gemm::rows_of(const MatrixView& view, int first, int count, int worker) const {
  if (!view.is_transposed) return view.data.from(first, 0);
  constexpr int kAhead = 16;
  const Rows out = scratch_[worker];
  const int whole = count == kPanelRows ? view.columns / 4 * 4 : 0;
  for (int column = 0; column < whole; column += 4) {
    for (int row = 0; row < kPanelRows; row += 4) {
      kernels::prefetch_far(view.data[column] + first, (kAhead + row / 4) * view.data.stride * sizeof(float));
      transpose_four(view.data.from(column, first + row), out.from(row, column));
    }
  }
  for (int column = whole; column < view.columns; ++column) {
    for (int row = 0; row < count; ++row) out[row][column] = view.data[column][first + row];
  }
  return out;
}

BitWidth Gemm::default_bits() const {
  return graph::any_floats(compute_.weights) ? BitWidth::kF32 : BitWidth::k8;
}

PackedOperand Gemm::make_operand(int rows, int columns) const {
  PackedOperand packed;
  packed.pages_ = Pages(tensor::Matrix{nullptr, nullptr, default_bits(), rows, columns}.bytes());
  return packed;
}

void Gemm::pack(const MatrixView& view, PackedOperand& packed) { pack(view, default_bits(), packed); }

void Gemm::pack(const MatrixView& view, BitWidth bits, PackedOperand& packed) {
  const bool is_float = bits == BitWidth::kF32;
  tensor::Matrix& matrix = packed.matrix_;
  matrix = {nullptr, is_float ? nullptr : ones(), bits, view.rows, view.columns};
  if (packed.pages_.bytes().size() < matrix.bytes()) packed.pages_ = Pages(matrix.bytes() * 5 / 4);
  matrix.data = packed.pages_.as<std::uint8_t>();
  const int length = matrix.padded_columns();
  compute_.for_each_chunk(view.rows, kPanelRows, [&](int first, int count, int worker) {
    const Rows rows = rows_of(view, first, count, worker);
    std::uint8_t* const panel = packed.pages_.as<std::uint8_t>() + first / kPanelRows * matrix.panel_bytes();
    if (count < kPanelRows) std::fill_n(panel, matrix.panel_bytes(), 0);
    float* const padded = scratch_[worker][kPanelRows];
    auto* const bytes = reinterpret_cast<std::int8_t*>(scratch_[worker][kPanelRows + 1]);
    for (int row = 0; row < count; ++row) {
      if (is_float) {
        for (int column = 0; column < length; ++column)
          reinterpret_cast<float*>(panel)[kernels::float_index(row, column, length)] = rows[row][column];
        continue;
      }
      std::fill(std::copy_n(rows[row], view.columns, padded), padded + length, 0.0F);
      tensor::quantize_into_row(compute_.path, padded, ones(), row, length, bytes, panel);
    }
  });
}

void Gemm::multiply(const MatrixView& left, const PackedOperand& right, Rows out, const float* bias) {
  multiply(left, {right.matrix(), bias, out});
}

void Gemm::multiply(const MatrixView& left, const QuantizedLinear::Output& right) {
  const int step = std::clamp(kMaxOperandBytes / left.columns / 48 * 48, 96, kMaxRows);
  for (int start = 0; start < left.rows; start += step) {
    const int total = std::min(step, left.rows - start);
    linear_.begin_forward(right.matrix, total);
    compute_.for_each_chunk(total, kPanelRows, [&](int first, int count, int worker) {
      const Rows rows = rows_of(left, start + first, count, worker);
      for (int row = 0; row < count; ++row) linear_.set(first + row, rows[row], worker);
    });
    linear_.forward(std::array{
        QuantizedLinear::Output{right.matrix, right.bias, right.rows.from(start, 0), right.accumulate}});
  }
}

void Gemm::multiply(const MatrixView& left, const MatrixView& right, Rows out) {
  pack(right, temporary_);
  multiply(left, temporary_, out);
}

}  // namespace kinglet::train
