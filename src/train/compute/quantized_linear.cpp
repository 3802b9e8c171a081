// Backward uses the same kernels as forward. Each task transposes a few of the matrix's columns into the rows
// of int8 panels. Those rows get the same Hadamard rotation as the gradients, so one scale per row suffices.
#include "train/compute/quantized_linear.h"

#include "graph/plan.h"
#include "kernels/prefetch.h"
#include "tensor/panel_writer.h"

namespace kinglet::train {
namespace {

using kernels::kGroupColumns;
using kernels::kPanelRows;
using kernels::round_up;
using tensor::BitWidth;
using tensor::Matrix;

tensor::BatchLimits limits_of(const ComputeContext& compute, int max_dim) {
  return {compute.capacity, max_dim, graph::any_floats(compute.weights)};
}

std::size_t panels_bytes(int max_dim) {
  return kernels::kTaskPanels *
         kernels::panel_bytes(BitWidth::kF32, round_up(max_dim, kernels::kPairColumns));
}

// The last row of floats is scratch for one row's bytes and group sums.
std::size_t tile_bytes(int max_dim) {
  return panels_bytes(max_dim) + (kPanelRows + 1) * graph::stride_for(max_dim) * sizeof(float);
}

Matrix transposed_shape(const Matrix& matrix, int rows, const float* ones) {
  if (matrix.is_float()) return {.rows = rows, .columns = matrix.rows};
  return {.multiplier = ones, .bits = BitWidth::k8, .rows = rows, .columns = matrix.rows};
}

void transpose_floats(const Matrix& matrix, int first, float* panel) {
  const auto* weights = reinterpret_cast<const float*>(matrix.data);
  for (int row = 0; row < matrix.rows; ++row) {
    for (int column = first; column < first + kPanelRows; ++column)
      *panel++ = column < matrix.columns ? weights[kernels::float_index(row, column, matrix.columns)] : 0;
  }
}

void transpose_quantized(const kernels::Kernels& path, const Matrix& matrix, int first, const float* ones,
                         Rows floats, std::uint8_t* panel) {
  for (int index = 0; index < matrix.panel_count(); ++index) {
    path.floats->unpack_columns(matrix.bits, matrix.panels(index, 1).data, matrix.padded_columns(), first,
                                floats.from(0, index * kPanelRows).out());
  }
  const int length = round_up(matrix.rows, kernels::kPairColumns);
  auto* const bytes = reinterpret_cast<std::int8_t*>(floats[kPanelRows]);
  for (int row = 0; row < kPanelRows; ++row) {
    std::fill(floats[row] + matrix.rows, floats[row] + length, 0.0F);
    tensor::quantize_into_row(path, floats[row], ones, row, length, bytes, panel);
  }
}

// A task's slice of each row is short and far from the previous one, which defeats the hardware prefetcher.
template <class Store>
void for_each_result(int rows, kernels::Strided<float> results, Rows out, const Store& store) {
  constexpr int kRowsAhead = 8;
  for (int row = 0; row < rows; ++row) {
    const float* const ahead = out[std::min(row + kRowsAhead, rows - 1)];
    for (int column = 0; column < tensor::kTaskRows; column += 16)
      kernels::prefetch_far(ahead, column * sizeof(float));
    store(results.data + row * results.stride, out[row]);
  }
}

}  // namespace

QuantizedLinear::QuantizedLinear(const ComputeContext& compute, int max_dim)
    : compute_(compute),
      max_dim_(max_dim),
      ones_(round_up(max_dim, kernels::kPairColumns), 1),
      operand_(compute.path, limits_of(compute, max_dim)) {
  for (int worker = 0; worker < compute.workers.count(); ++worker) {
    memory_.emplace_back(limits_of(compute, max_dim));
    tiles_.emplace_back(tile_bytes(max_dim));
  }
}

std::size_t QuantizedLinear::bytes(const ComputeContext& compute, int max_dim) {
  const tensor::BatchLimits limits = limits_of(compute, max_dim);
  return graph::stride_for(max_dim) * sizeof(float) + tensor::MatmulInput::bytes(limits) +
         compute.workers.count() * (tensor::TaskScratch::bytes(limits) + tile_bytes(max_dim));
}

void QuantizedLinear::begin_forward(const Matrix& matrix, int rows) {
  rows_ = rows;
  operand_.begin(matrix, rows);
}

void QuantizedLinear::begin_backward(const Matrix& matrix, int rows) {
  begin_forward(transposed_shape(matrix, matrix.columns, ones_.data()), rows);
}

void QuantizedLinear::forward(std::span<const Output> outputs) const {
  tensor::Tiling tiling(false);
  for (const Output& output : outputs) tiling.add(output.matrix);
  tiling.balance(compute_.threads);
  compute_.for_each(tiling.tasks(), [&](int index, int worker) {
    const tensor::Task task = tiling.task(index);
    const Output& output = outputs[task.matrix];
    const int first = task.first_panel * kPanelRows;
    const int count = std::min(task.panels * kPanelRows, output.matrix.rows - first);
    const kernels::Strided<float> results = memory_[worker].tile(0);
    operand_.multiply(output.matrix, task, memory_[worker], results);
    for_each_result(rows_, results, output.rows.from(0, first), [&](const float* result, float* out) {
      if (output.accumulate || output.bias != nullptr) {
        compute_.floats().add(result, output.accumulate ? out : output.bias + first, count, out);
      } else {
        std::copy_n(result, count, out);
      }
    });
  });
}

Matrix QuantizedLinear::transpose(const Matrix& matrix, int first, int count, int worker) const {
  auto* const panels = tiles_[worker].as<std::uint8_t>();
  const Rows floats = {reinterpret_cast<float*>(panels + panels_bytes(max_dim_)),
                       graph::stride_for(matrix.rows)};
  Matrix tile = transposed_shape(matrix, count, ones_.data());
  tile.data = panels;
  for (int index = 0; index < tile.panel_count(); ++index) {
    std::uint8_t* const panel = panels + index * tile.panel_bytes();
    if (matrix.is_float()) {
      transpose_floats(matrix, first + index * kPanelRows, reinterpret_cast<float*>(panel));
    } else {
      transpose_quantized(compute_.path, matrix, first + index * kPanelRows, ones_.data(), floats, panel);
    }
  }
  return tile;
}

void QuantizedLinear::backward(const Matrix& matrix, Rows out, bool accumulate) const {
  const kernels::FloatKernels& floats = compute_.floats();
  // A task takes whole groups of columns, since it undoes their Hadamard rotation.
  const int groups = (matrix.columns + kGroupColumns - 1) / kGroupColumns;
  const int tasks = std::min(groups, round_up((groups + 1) / 2, compute_.threads));
  compute_.for_each(tasks, [&](int task, int worker) {
    const int first = task * groups / tasks * kGroupColumns;
    const int padded = (task + 1) * groups / tasks * kGroupColumns - first;
    const int count = std::min(padded, matrix.columns - first);
    const Matrix tile = transpose(matrix, first, padded, worker);
    const kernels::Strided<float> results = memory_[worker].tile(0);
    operand_.multiply(tile, {.panels = tile.panel_count()}, memory_[worker], results);
    for_each_result(rows_, results, out.from(0, first), [&](float* result, float* total) {
      if (!matrix.is_float()) {
        floats.hadamard(result, ones_.data(), padded, result);
        floats.multiply(result, matrix.multiplier + first, count, result);
      }
      if (accumulate) {
        floats.add(total, result, count, total);
      } else {
        std::copy_n(result, count, total);
      }
    });
  });
}

}  // namespace kinglet::train
