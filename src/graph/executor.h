// The graph executor: runs a forward pass over any range of layers for a batch of rows (tokens). All of its
// memory is reserved at construction.
#pragma once

#include <span>
#include <vector>

#include "graph/attention_op.h"
#include "graph/linear_op.h"
#include "graph/pass.h"

namespace kinglet::graph {

struct Request {
  std::span<const Row> rows;  // at most the capacity
  int first_layer = 0;
  int end_layer = 0;  // OutputKind::kFinal and kLogits need all layers to the last
  int threads = 1;
  FunctionRef<bool()> stop{};  // polled between steps
  // Called with each value that the plan stores, as [rows][width].
  FunctionRef<void(ValueId, kernels::Strided<float>, int rows)> observer{};
  PhaseTraffic* traffic = nullptr;  // accumulates the work on weights, KV caches and adapters
};

class Executor {
 public:
  struct Options {
    int capacity = 0;     // in rows
    bool floats = false;  // whether any matrix is f32
    bool fuse = true;
  };

  // Borrows all but the options.
  Executor(const kernels::Kernels& path, const Graph& graph, Workers& workers, const Options& options);

  std::size_t bytes() const { return bytes_; }
  int capacity() const { return limits_.tokens; }

  // Needs only the weights that the request touches. Returns false if it was stopped: then no logits were
  // written, and the rows' states must be rewound.
  bool run(const Weights& weights, const Request& request);
  // `out` has room for stride_for(hidden size) floats.
  void embed(const Weights& weights, int token, float* out, int worker = 0) const;
  // Returns the scratch pages to the system. They hold nothing from one run to the next.
  void free_scratch() const;

 private:
  void load_inputs(const Pass& pass, ValueId value) const;
  void run_step(const Pass& pass, const Step& step);

  const kernels::Kernels& path_;
  const Graph& graph_;
  Workers& workers_;
  Plan plan_;
  tensor::BatchLimits limits_;
  Pages buffer_;
  std::vector<float> angles_;
  std::vector<tensor::TaskScratch> memory_;
  std::vector<const Row*> rows_;
  LinearOp linear_op_;
  AttentionOp attention_op_;
  std::size_t bytes_;
};

}  // namespace kinglet::graph
