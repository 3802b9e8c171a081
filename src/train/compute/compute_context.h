// What all training ops share: the kernels, the model's graph and weights, and the thread pool.
#pragma once

#include <algorithm>

#include "base/workers.h"
#include "graph/modules.h"
#include "tensor/quantized_linear.h"

namespace kinglet::train {

using tensor::QuantizedLinear;
using tensor::Rows;

// No result depends on the thread count: tasks write to disjoint memory, and sums have a fixed order.
struct ComputeContext {
  const kernels::Kernels& path;
  const graph::Graph& graph;
  const graph::Weights& weights;
  Workers& workers;
  int threads;
  int capacity;  // maximum rows in a batch

  ComputeContext with_capacity(int rows) const { return {path, graph, weights, workers, threads, rows}; }
  ComputeContext with_model(const graph::Graph& other, const graph::Weights& its_weights) const {
    return {path, other, its_weights, workers, threads, capacity};
  }

  const kernels::FloatKernels& floats() const { return *path.floats; }
  void for_each(int tasks, Workers::Task task) const { workers.parallel_for(tasks, threads, task); }

  // `max_dim` bounds the rows and the columns of every matrix.
  QuantizedLinear make_linear(int max_dim) const {
    return {path, workers, threads, {capacity, max_dim, graph::any_floats(weights), true}};
  }

  // Calls body(first, count, worker) for each chunk of `step` items out of `total`.
  template <class Body>
  void for_each_chunk(int total, int step, const Body& body) const {
    for_each((total + step - 1) / step,
             [&](int task, int worker) { body(task * step, std::min(step, total - task * step), worker); });
  }

  // Calls body(row, worker). An even row and the next share a thread, as QuantizedLinear::set() needs.
  template <class Body>
  void for_each_row(int rows, const Body& body) const {
    for_each_chunk(rows, 16, [&](int first, int count, int worker) {
      for (int row = first; row < first + count; ++row) body(row, worker);
    });
  }
};

}  // namespace kinglet::train
