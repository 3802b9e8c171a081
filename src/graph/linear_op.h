// The fused linear op. One parallel phase quantizes the inputs. A second multiplies, and applies each tile's
// epilogue while the tile is still in the CPU's cache.
#pragma once

#include "base/pages.h"
#include "graph/pass.h"

namespace kinglet::graph {

class LinearOp {
 public:
  LinearOp(const kernels::Kernels& path, const tensor::BatchLimits& limits);
  static std::size_t bytes(const tensor::BatchLimits& limits);

  void run(const Pass& pass, const LinearStep& step);
  // Runs the LM head, whose logits go to each Row::output.
  void run_head(const Pass& pass, const LinearStep& step);
  void free_scratch() const {
    operand_.free();
    low_rank_.release();
  }

 private:
  void set_inputs(const Pass& pass, const LinearStep& step);
  void multiply(const Pass& pass, const LinearStep& step, int linear, const tensor::Task& task, int worker,
                kernels::Strided<float> tile) const;
  void run_task(const Pass& pass, const LinearStep& step, const tensor::Task& task, int worker) const;
  float* low_rank(int row, int linear) const;

  tensor::MatmulInput operand_;
  Pages low_rank_;  // each row's LoRA down projections
  bool adapted_ = false;
};

}  // namespace kinglet::graph
