// A model's operations up to its head, forwards and backwards, unfused. It keeps each layer's input, and
// computes the layer's other values again on the way back.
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
  static std::size_t value_bytes(
      const ComputeContext& compute);                   // the part of those that no thread count changes
  static int widest_matrix(const graph::Graph& graph);  // of the layers, in rows or columns

  // `between` is called after each layer, and may throw. `trainable` may be null if no token is virtual.
  void forward(const Batch& batch, Trainable* trainable, FunctionRef<void()> between);
  Rows output() const { return value(stages_.back().output); }  // the head's input
  Rows output_gradient() const { return gradient(stages_.back().output); }
  // After forward() on the same batch, and once output_gradient() is filled.
  void backward(const Batch& batch, Trainable& trainable, FunctionRef<void()> between);
  Rows input_gradient() const { return gradient(0); }  // the embedding's, after backward()

  // For taking many batches through the model abreast: runs the operations from `first` to before `end` on
  // what value() holds. A later layer overwrites the values inside an earlier one.
  void run_part(const Batch& batch, ValueId first, ValueId end);
  Rows value(ValueId id) const { return at(places_.values[id], id); }
  ValueId last_reader(ValueId id) const { return last_readers_[id]; }

 private:
  // In floats for each row of capacity.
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
  // Whether an operation later than `reader` has already given `input` some of its gradient.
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
  std::vector<graph::Layer> stages_;  // the layers, and then what lies between them and the head
  Places places_;
  std::vector<ValueId> last_readers_;  // by ValueId
  Pages floats_;
  std::vector<Pages> scratch_;  // by worker: one row
  std::vector<float> angles_;   // [position][forwards, backwards][graph::angles_per_row()]
  std::vector<int> positions_;  // by row
  const Batch* batch_ = nullptr;
  Trainable* trainable_ = nullptr;
};

}  // namespace kinglet::train
