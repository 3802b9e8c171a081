// Builds the graph of a pre-norm decoder whose tensors have transformers' usual names.
#pragma once

#include <string>

#include "graph/graph.h"
#include "models/config.h"

namespace kinglet::models {

class Decoder {
 public:
  explicit Decoder(const Config& config);

  // Starts the next layer, or returns false after the last.
  bool next_layer();

  struct Options {
    bool bias = false;
  };

  // Each adds its result to the residual stream.
  void attention(const Options& options);
  void gated_mlp(const Options& options);

  graph::Graph finish();

 private:
  graph::ValueId add(graph::Op op);
  graph::WeightId vector(const std::string& name, int size);
  graph::WeightId matrix(const std::string& name, int rows, int columns,
                         graph::WeightId leader = graph::kNone);
  graph::ValueId norm(const std::string& name);
  graph::ValueId linear(const std::string& name, graph::ValueId input, int rows, bool bias);
  graph::ValueId apply(graph::OpKind kind, graph::ValueId first, graph::ValueId second = graph::kNone);
  graph::ValueId rope(graph::ValueId input);

  Config config_;
  int layers_;
  int hidden_;
  int vocabulary_;
  graph::AttentionShape shape_;
  graph::Graph graph_;
  graph::ValueId stream_;
  std::string prefix_;  // of this layer's tensors
};

}  // namespace kinglet::models
