// Backward uses the same kernels as forward. Each task transposes a few of the matrix's columns into the rows
// of int8 panels. Those rows get the same Hadamard rotation as the gradients, so one scale per row suffices.
// An outlier row's excess scale moves to its gradient first, or it would coarsen the other rows.
#include "tensor/quantized_linear.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tensor/panel_writer.h"

namespace kinglet::tensor {
namespace {

using kernels::kGroupColumns;
using kernels::kPanelRows;
using kernels::round_up;

constexpr float kOutlierScale = 3;  // times the typical row's, or that much smaller

// Close to the geometric mean of the rows' scales, since a float's bits are close to its logarithm.
float typical_scale(const Matrix& matrix) {
  std::uint64_t sum = 0;
  std::uint64_t count = 0;
  for (int row = 0; row < matrix.rows; ++row) {
    const float scale = std::abs(matrix.scale_of(row));
    if (!std::isnormal(scale)) continue;
    sum += std::bit_cast<std::uint32_t>(scale);
    ++count;
  }
  return count > 0 ? std::bit_cast<float>(static_cast<std::uint32_t>(sum / count)) : 1;
}

std::size_t panels_bytes(int max_dim) {
  return kernels::kTaskPanels *
         kernels::panel_bytes(BitWidth::kF32, round_up(max_dim, kernels::kPairColumns));
}

// The last row of floats is scratch for one row's bytes and group sums.
std::size_t transposed_bytes(int max_dim) {
  return panels_bytes(max_dim) + (kPanelRows + 1) * stride_for(max_dim) * sizeof(float);
}

std::size_t rotated_bytes(const BatchLimits& limits) {
  return limits.tokens * stride_for(std::min(limits.columns, kernels::kMaxRotation)) * sizeof(float);
}

Matrix transposed_shape(const Matrix& matrix, int rows, const float* multiplier) {
  if (matrix.is_float()) return {.rows = rows, .columns = matrix.rows};
  return {.multiplier = multiplier, .bits = BitWidth::k8, .rows = rows, .columns = matrix.rows};
}

void transpose_floats(const Matrix& matrix, int first, float* panel) {
  const auto* weights = reinterpret_cast<const float*>(matrix.data);
  for (int row = 0; row < matrix.rows; ++row) {
    for (int column = first; column < first + kPanelRows; ++column)
      *panel++ = column < matrix.columns ? weights[kernels::float_index(row, column, matrix.columns)] : 0;
  }
}

void transpose_quantized(const kernels::Kernels& path, const Matrix& matrix, int first,
                         const float* inverse_scales, Rows floats, std::uint8_t* panel) {
  for (int index = 0; index < matrix.panel_count(); ++index) {
    path.floats->unpack_columns(matrix.bits, matrix.panels(index, 1).data, matrix.padded_columns(), first,
                                floats.from(0, index * kPanelRows).out());
  }
  const int length = round_up(matrix.rows, kernels::kPairColumns);
  auto* const bytes = reinterpret_cast<std::int8_t*>(floats[kPanelRows]);
  for (int row = 0; row < kPanelRows; ++row) {
    std::fill(floats[row] + matrix.rows, floats[row] + length, 0.0F);
    quantize_into_row(path, floats[row], inverse_scales, row, length, bytes, panel);
  }
}

}  // namespace

QuantizedLinear::QuantizedLinear(const kernels::Kernels& path, Workers& workers, int threads,
                                 const BatchLimits& limits)
    : path_(path), workers_(workers), threads_(threads), limits_(limits), input_(path, limits) {
  if (limits.backward) {
    row_scales_ = inverse_scales_ = std::vector<float>(round_up(limits.columns, kernels::kPairColumns), 1);
    rotated_ = Pages(rotated_bytes(limits));
  }
  for (int worker = 0; worker < workers.count(); ++worker) {
    scratch_.emplace_back(limits);
    if (limits.backward) transposed_.emplace_back(transposed_bytes(limits.columns));
  }
}

std::size_t QuantizedLinear::bytes(int workers, const BatchLimits& limits) {
  const std::size_t forward = MatmulInput::bytes(limits) + workers * TaskScratch::bytes(limits);
  if (!limits.backward) return forward;
  return forward + 2 * stride_for(limits.columns) * sizeof(float) + rotated_bytes(limits) +
         workers * transposed_bytes(limits.columns);
}

void QuantizedLinear::free_scratch() const {
  input_.free();
  rotated_.release();
  for (const TaskScratch& scratch : scratch_) scratch.free();
  for (const Pages& pages : transposed_) pages.release();
}

void QuantizedLinear::begin_forward(const Matrix& matrix, int rows) {
  rows_ = rows;
  input_.begin(matrix, rows);
}

void QuantizedLinear::begin_backward(const Matrix& matrix, int rows) {
  if (!matrix.is_float()) {
    const float typical = typical_scale(matrix);
    for (int row = 0; row < matrix.rows; ++row) {
      const float scale = std::abs(matrix.scale_of(row));
      const float excess = scale / std::clamp(scale, typical / kOutlierScale, typical * kOutlierScale);
      row_scales_[row] = std::isnormal(excess) ? excess : 1;
      inverse_scales_[row] = 1 / row_scales_[row];
    }
  }
  begin_forward(transposed_shape(matrix, matrix.columns, row_scales_.data()), rows);
}

Rows QuantizedLinear::multiply(const Matrix& matrix, const Task& task, int worker, int tile,
                               const float* bias) const {
  const kernels::Strided<float> results = scratch_[worker].tile(tile);
  input_.multiply(matrix, task, scratch_[worker], results, worker, bias);
  return {results.data, results.stride};
}

bool QuantizedLinear::multiply_into(Rows out, const Matrix& matrix, const Task& task, int worker,
                                    const float* bias) const {
  // Training's outputs are not in the CPU's caches, so they go through for_each_result(), which prefetches.
  if (limits_.backward || task.spacing != 1 || (task.first_panel + task.panels) * kPanelRows > matrix.rows)
    return false;
  input_.multiply(matrix, task, scratch_[worker], out.from(0, task.first_panel * kPanelRows).out(), worker,
                  bias);
  return true;
}

void QuantizedLinear::forward(std::span<const Output> outputs) const {
  Tiling tasks = tiling();
  for (const Output& output : outputs) tasks.add(output.matrix);
  for_each_task(tasks, [this, outputs](const Task& task, int worker) {
    const Output& output = outputs[task.matrix];
    const Rows tile = multiply(output.matrix, task, worker, 0, output.accumulate ? nullptr : output.bias);
    for_each_result(task, output.matrix.rows, output.rows,
                    [&](int row, int tile_column, int first, int count) {
                      float* const out = output.rows[row] + first;
                      if (output.accumulate) {
                        path_.floats->add(tile[row] + tile_column, out, count, out);
                      } else {
                        std::copy_n(tile[row] + tile_column, count, out);
                      }
                    });
  });
}

Matrix QuantizedLinear::transpose(const Matrix& matrix, int first, int count, int worker) const {
  auto* const panels = transposed_[worker].as<std::uint8_t>();
  const Rows floats = {reinterpret_cast<float*>(panels + panels_bytes(limits_.columns)),
                       stride_for(matrix.rows)};
  Matrix tile = transposed_shape(matrix, count, row_scales_.data());
  tile.data = panels;
  for (int index = 0; index < tile.panel_count(); ++index) {
    std::uint8_t* const panel = panels + index * tile.panel_bytes();
    if (matrix.is_float()) {
      transpose_floats(matrix, first + index * kPanelRows, reinterpret_cast<float*>(panel));
    } else {
      transpose_quantized(path_, matrix, first + index * kPanelRows, inverse_scales_.data(), floats, panel);
    }
  }
  return tile;
}

void QuantizedLinear::backward(const Matrix& matrix, Rows out, bool accumulate) const {
  constexpr int kRowsPerTask = 16;
  const int columns = round_up(matrix.padded_columns(), kGroupColumns);
  const Rows rotated = {rotated_.as<float>(), stride_for(std::min(limits_.columns, kernels::kMaxRotation))};
  for (int start = 0; start < columns; start += kernels::kMaxRotation) {
    const int block = std::min(kernels::kMaxRotation, columns - start);
    const int groups = block / kGroupColumns;
    const int tasks = std::min(groups, round_up((groups + 1) / 2, threads_));
    parallel_for(tasks, [&](int task, int worker) {
      const int first = task * groups / tasks * kGroupColumns;
      const int count = (task + 1) * groups / tasks * kGroupColumns - first;
      const Matrix tile = transpose(matrix, start + first, count, worker);
      input_.multiply(tile, {.panels = tile.panel_count()}, scratch_[worker], rotated.from(0, first).out(),
                      worker);
    });
    const int count = std::min(block, matrix.columns - start);
    parallel_for((rows_ + kRowsPerTask - 1) / kRowsPerTask, [&](int task, int /*worker*/) {
      for (int row = task * kRowsPerTask; row < std::min((task + 1) * kRowsPerTask, rows_); ++row) {
        if (!matrix.is_float())
          rotate_back(*path_.floats, matrix.rotation, matrix.multiplier + start, block, rotated[row]);
        if (accumulate) {
          path_.floats->add(out[row] + start, rotated[row], count, out[row] + start);
        } else {
          std::copy_n(rotated[row], count, out[row] + start);
        }
      }
    });
  }
}

}  // namespace kinglet::tensor
