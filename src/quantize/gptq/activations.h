// A whole text on its way through a model. It stands before one operation, and holds each token's values
// that this or later operations read.
#pragma once

#include "train/compute/gemm.h"
#include "train/compute/network.h"

namespace kinglet::quantize {

class CalibrationActivations {
 public:
  // Borrows `batches`. The machine's weights are read only as their operations are passed.
  CalibrationActivations(const train::ComputeContext& compute, std::span<const train::Batch> batches);

  // To a later linear operation that is the first on its input. `between` is called after each batch.
  void advance(graph::ValueId to, FunctionRef<void()> between);

  int tokens() const { return static_cast<int>(starts_text_.size()); }
  bool starts_text(int token) const { return starts_text_[token] != 0; }
  // By token. Null if it does not hold that value.
  train::Rows value(graph::ValueId id) const;

 private:
  struct Held {
    graph::ValueId id;
    int column;
    int width;
  };

  std::vector<Held> held_before(graph::ValueId op) const;

  train::ComputeContext compute_;
  std::span<const train::Batch> batches_;
  train::QuantizedLinear products_;
  train::Network network_;
  std::vector<std::uint8_t> starts_text_;
  train::RowArena tables_;
  train::Rows values_;
  graph::ValueId place_ = 0;
  std::vector<Held> held_;
};

// The linear operations that are the first on their input, in order. The last is the head.
std::vector<graph::ValueId> leading_ops(const graph::Graph& graph);

}  // namespace kinglet::quantize
