// The model's forward and backward pass up to the LM head, with unfused ops. It uses gradient checkpointing:
// only each layer's input is kept, and backward recomputes the layer's other activations.
#pragma once

#include <vector>

#include "train/compute/attention.h"
#include "train/compute/convolution.h"
#include "train/compute/quantized_linear.h"
#include "train/compute/trainable.h"

namespace kinglet::train {

class Network {
 public:
  using ValueId = graph::ValueId;

  Network(const ComputeContext& compute, QuantizedLinear& linear);
  static std::size_t bytes(const ComputeContext& compute);
  // The part of bytes() that does not depend on the thread count.
  static std::size_t value_bytes(const ComputeContext& compute);
  static int max_matrix_dim(const graph::Graph& graph);  // of the layers, in rows or columns

  // `on_layer` is called after each layer, and may throw. `trainable` may be null if no token is virtual.
  void forward(const Batch& batch, Trainable* trainable, FunctionRef<void()> on_layer);
  Rows output() const { return value(stages_.back().output); }  // the head's input
  Rows output_gradient() const { return gradient(stages_.back().output); }
  // After forward() on the same batch, and once output_gradient() is filled.
  void backward(const Batch& batch, Trainable& trainable, FunctionRef<void()> on_layer);
  Rows input_gradient() const { return gradient(0); }  // the embedding's, after backward()

  // Runs the ops in [first, end) on what value() holds, so that many batches can go through the model layer
  // by layer. Layers share memory: a later one overwrites the activations inside an earlier one.
  void run_ops(const Batch& batch, ValueId first, ValueId end);
  Rows value(ValueId id) const { return at(offsets_.values[id], id); }
  ValueId last_reader(ValueId id) const { return last_readers_[id]; }

 private:
  // Offsets into floats_, in floats per row of capacity.
  struct Offsets {
    std::vector<std::size_t> values;  // by ValueId
    std::vector<std::size_t> gradients;
    std::size_t total = 0;
  };

  static Offsets plan(const graph::Graph& graph);
  Rows at(std::size_t offset, ValueId id) const;
  Rows gradient(ValueId id) const { return at(offsets_.gradients[id], id); }
  const graph::Op& op(ValueId id) const { return compute_.graph.ops[id]; }
  const tensor::Matrix& matrix(ValueId id) const { return compute_.weights[op(id).weight].matrix; }
  float* scratch(int worker) const { return scratch_[worker].as<float>(); }
  Convolution convolution(ValueId id) const;
  bool is_adapted(ValueId id) const;
  // Whether an op after `reader` has already written to `input`'s gradient, so that `reader` must accumulate.
  bool has_gradient(ValueId input, ValueId reader) const { return last_readers_[input] != reader; }

  void begin(const Batch& batch, Trainable* trainable);
  void embed();
  void forward_stage(const graph::Layer& stage, ValueId first, ValueId last);
  ValueId forward_linears(ValueId first, ValueId last);
  void forward_row(const graph::Op& op, int row) const;
  void apply_rope(const graph::Op& op, int row, bool inverse, const float* x, float* out) const;

  ValueId last_value_needed(const graph::Layer& stage) const;
  void backward_stage(const graph::Layer& stage);
  void backward_row(const graph::Op& op, int row, int worker) const;

  ComputeContext compute_;
  QuantizedLinear& linear_;
  Attention attention_;
  std::vector<graph::Layer> stages_;  // the layers, then the ops between them and the head
  Offsets offsets_;
  std::vector<ValueId> last_readers_;  // by ValueId
  Pages floats_;
  std::vector<Pages> scratch_;  // by worker: one row
  std::vector<float> angles_;   // [position][forward, inverse][graph::angles_per_row()]
  std::vector<int> positions_;  // by row
  const Batch* batch_ = nullptr;
  Trainable* trainable_ = nullptr;
};

}  // namespace kinglet::train
