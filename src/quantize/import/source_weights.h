// A checkpoint's tensors, matched one to one with the weights of a graph.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "adapter/tensors.h"
#include "format/named_tensors.h"
#include "runtime/engine.h"

namespace kinglet::quantize {

class SourceWeights {
 public:
  // Refuses a tensor that is missing, has the wrong shape, or would be left out of the model.
  SourceWeights(std::string place, std::unique_ptr<format::NamedTensors> tensors, const graph::Graph& graph);
  SourceWeights(const std::filesystem::path& folder, const graph::Graph& graph);
  // A packed model's weights, as floats again. It must outlive this.
  explicit SourceWeights(const runtime::Engine& packed) : graph_(packed.graph()), packed_(&packed) {}

  // Later reads include these, which are by rising weight.
  void merge(std::vector<adapter::LowRank> layers) { merged_ = std::move(layers); }

  // Whole rows, from row `first` on. Threads may call it at once.
  void read(graph::WeightId weight, int first, std::span<float> out) const;
  std::vector<float> read_vector(graph::WeightId weight) const;
  std::vector<float> read_score() const;  // empty unless it is a classifier

 private:
  void match(const graph::WeightSpec& spec);
  void refuse_zeroed_tail(graph::WeightId weight) const;
  void read_packed(graph::WeightId weight, int first, std::span<float> out) const;
  bool is_copy_of_embedding(const std::string& name) const;

  std::string folder_;
  const graph::Graph& graph_;
  std::unique_ptr<format::NamedTensors> checkpoint_;
  const runtime::Engine* packed_ = nullptr;  // in its place
  std::vector<std::string> names_;           // by WeightId
  std::vector<adapter::LowRank> merged_;
};

}  // namespace kinglet::quantize
