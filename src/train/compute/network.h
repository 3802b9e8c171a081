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

  Network(const ComputeContext& compute, QuantizedLinear& products);
  static std::size_t bytes(const ComputeContext& compute);
  // The part of bytes() that does not depend on the thread count.
  static std::size_t value_bytes(const ComputeContext& compute);
  static int widest_matrix(const graph::Graph& graph);  // of the layers, in rows or columns

  // `on_layer` is called after each layer, and may throw. `trainable` may be null if no token is virtual.
  void forward(const Batch& batch, Trainable* trainable, FunctionRef<void()> between);
  Rows output() const { return value(stages_.back().output); }  // the head's input
  Rows output_gradient() const { return gradient(stages_.back().output); }
  // After forward() on the same batch, and once output_gradient() is filled.
  void backward(const Batch& batch, Trainable& trainable, FunctionRef<void()> between);
  Rows input_gradient() const { return gradient(0); }  // the embedding's, after backward()

  // Runs the ops in [first, end) on what value() holds, so that many batches can go through the model layer
  // by layer. Layers share memory: a later one overwrites the activations inside an earlier one.
  void run_part(const Batch& batch, ValueId first, ValueId end);
  Rows value(ValueId id) const { return at(places_.values[id], id); }
  ValueId last_reader(ValueId id) const { return last_readers_[id]; }

 private:
  // Offsets into floats_, in floats per row of capacity.
  struct Places {
    std::vector<std::size_t> values;  // by ValueId
    std::vector<std::size_t> gradients;
    std::size_t total = 0;
  };

  static Places plan(const graph::Graph& graph);
  Rows at(std::size_t place, ValueId id) const;
  Rows gradient(ValueId id) const { return at(places_.gradients[id], id); }
  const graph::Op& op(ValueId id) const { return compute_.graph.ops[id]; }
  const tensor::Matrix& matrix(ValueId id) const { return compute_.weights[op(id).weight].matrix; }
  float* scratch(int worker) const { return scratch_[worker].as<float>(); }
  Convolution convolution(ValueId id) const;
  bool is_adapted(ValueId id) const;
  // Whether an op after `reader` has already written to `input`'s gradient, so that `reader` must accumulate.
  bool has_gradient(ValueId input, ValueId reader) const { return last_readers_[input] != reader; }

  void begin(const Batch& batch, Trainable* trainable);
  void embed();
  void run(const graph::Layer& stage, ValueId first, ValueId last);
  ValueId run_linears(ValueId first, ValueId last);
  void run_row(const graph::Op& op, int row) const;
  void turn(const graph::Op& op, int row, bool back, const float* x, float* out) const;

  ValueId last_value_needed(const graph::Layer& stage) const;
  void run_back(const graph::Layer& stage);
  void run_row_back(const graph::Op& op, int row, int worker) const;

  ComputeContext compute_;
  QuantizedLinear& products_;
  Attention attention_;
  std::vector<graph::Layer> stages_;  // the layers, then the ops between them and the head
  Places places_;
  std::vector<ValueId> last_readers_;  // by ValueId
  Pages floats_;
  std::vector<Pages> scratch_;  // by worker: one row
  std::vector<float> angles_;   // [position][forward, inverse][graph::angles_per_row()]
  std::vector<int> positions_;  // by row
  const Batch* batch_ = nullptr;
  Trainable* trainable_ = nullptr;
};

}  // namespace kinglet::train
