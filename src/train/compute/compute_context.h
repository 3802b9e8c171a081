// What all training ops share: the kernels, the model's graph and weights, and the thread pool.
#pragma once

#include <algorithm>

#include "base/workers.h"
#include "graph/modules.h"

namespace kinglet::train {

// A strided view of float vectors, usually one for each row of a batch.
struct Rows {
  float* data = nullptr;
  std::size_t stride = 0;

  float* operator[](int row) const { return data + row * stride; }
  Rows from(int row, int column) const { return {(*this)[row] + column, stride}; }
  kernels::Strided<float> out() const { return {data, stride}; }
  kernels::Strided<const float> in() const { return {data, stride}; }
};

// No result depends on the thread count: tasks write to disjoint memory, and sums have a fixed order.
struct ComputeContext {
  const kernels::Kernels& path;
  const graph::Graph& graph;
  const graph::Weights& weights;
  Workers& workers;
  int threads;
  int capacity;  // maximum rows in a batch

  const kernels::FloatKernels& floats() const { return *path.floats; }
  void for_each(int tasks, Workers::Task task) const { workers.parallel_for(tasks, threads, task); }

  // Calls body(first, count, worker) for each chunk of `step` items out of `total`.
  template <class Body>
  void for_each_chunk(int total, int step, const Body& body) const {
    for_each((total + step - 1) / step,
             [&](int task, int worker) { body(task * step, std::min(step, total - task * step), worker); });
  }

  // Calls body(row, worker). An even row and the next share a thread, as tensor::Operand needs.
  template <class Body>
  void for_each_row(int rows, const Body& body) const {
    for_each_chunk(rows, 16, [&](int first, int count, int worker) {
      for (int row = first; row < first + count; ++row) body(row, worker);
    });
  }
};

}  // namespace kinglet::train
