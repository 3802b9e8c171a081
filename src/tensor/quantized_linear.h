// The linear driver: multiplies a batch of inputs by packed matrices on a thread pool, forward or backward.
// Inference, drafts and training all use it. Backward gives the input's gradient, straight from the quantized
// weights.
#pragma once

#include <span>
#include <vector>

#include "base/workers.h"
#include "kernels/prefetch.h"
#include "tensor/matmul.h"
#include "tensor/rows.h"

namespace kinglet::tensor {

// A matmul takes three steps: begin_*(), set() for each row, and then forward() or backward().
class QuantizedLinear {
 public:
  QuantizedLinear(const kernels::Kernels& path, Workers& workers, int threads, const BatchLimits& limits);
  static std::size_t bytes(int workers, const BatchLimits& limits);

  struct Output {
    Matrix matrix;
    const float* bias = nullptr;
    Rows rows;
    bool accumulate = false;  // into `rows`, in place of adding a bias
  };

  void set_threads(int threads) { threads_ = threads; }
  const TaskScratch& scratch(int worker) const { return scratch_[worker]; }
  void free_scratch() const;

  void begin_forward(const Matrix& matrix, int rows);
  void begin_backward(const Matrix& matrix, int rows);
  // An even row and the next must be set by one thread, in that order.
  void set(int row, const float* x, int worker) const { input_.set(row, x, scratch_[worker]); }

  // Multiplies by a few matrices that share the first one's multiplier. It may be called again for more.
  void forward(std::span<const Output> outputs) const;
  // The rows that were set are gradients of the matrix's output, and `out` gets those of its input.
  void backward(const Matrix& matrix, Rows out, bool accumulate) const;

  // The parts of forward(), for callers that fuse an epilogue into it.

  void parallel_for(int count, Workers::Task body) const { workers_.parallel_for(count, threads_, body); }
  Tiling tiling() const { return Tiling(input_.prefers_spacing()); }
  // Calls body(task, worker) on the threads.
  template <class Body>
  void for_each_task(Tiling tiling, const Body& body) const {
    tiling.balance(threads_);
    workers_.parallel_for(tiling.tasks(), threads_,
                          [body, tiling](int index, int worker) { body(tiling.task(index), worker); });
  }
  // Returns the task's results, in the worker's tile 0 or 1.
  Rows multiply(const Matrix& matrix, const Task& task, int worker, int tile = 0,
                const float* bias = nullptr) const;
  // Writes them to their place in `out` instead, if the task's rows are consecutive and fill its panels.
  bool multiply_into(Rows out, const Matrix& matrix, const Task& task, int worker, const float* bias) const;
  // See MatmulInput::multiply_panel().
  const float* multiply_panel(const Matrix& matrix, int panel, int next, int row, int worker) const {
    return input_.multiply_panel(matrix, panel, next, row, scratch_[worker]);
  }
  // Calls store(row, tile_column, first, count) for each row and each run of the task's outputs. `out` is
  // where they will go, and `addend`, if any, what it adds to them.
  template <class Store>
  void for_each_result(const Task& task, int outputs, Rows out, const Store& store, Rows addend = {}) const {
    task.for_each_run(outputs, [&](int tile_column, int first, int count) {
      for (int row = 0; row < rows_; ++row) {
        if (rows_ > kernels::kSpacedTokens) {
          prefetch_ahead(out.from(0, first), row);
          if (addend.data != nullptr) prefetch_ahead(addend.from(0, first), row);
        }
        store(row, tile_column, first, count);
      }
    });
  }

 private:
  // Many rows of activations exceed the L2 cache. A task's slice of each row is short and far from the
  // previous one, which defeats the hardware prefetcher.
  [[gnu::always_inline]] void prefetch_ahead(Rows out, int row) const {
    constexpr int kRowsAhead = 8;
    for (int column = 0; column < kTaskRows; column += 16)
      kernels::prefetch_far(out[std::min(row + kRowsAhead, rows_ - 1)], column * sizeof(float));
  }
  Matrix transpose(const Matrix& matrix, int first, int count, int worker) const;

  const kernels::Kernels& path_;
  Workers& workers_;
  int threads_;
  BatchLimits limits_;
  int rows_ = 0;
  MatmulInput input_;
  std::vector<TaskScratch> scratch_;  // by worker
  // For backward only.
  std::vector<float> row_scales_;  // of the matrix, and their inverses
  std::vector<float> inverse_scales_;
  std::vector<Pages> transposed_;  // by worker: transposed panels, then the floats of one
  Pages rotated_;                  // the input's gradients for one block of its rotation
};

}  // namespace kinglet::tensor
