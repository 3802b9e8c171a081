// Runs a few windows of text through a model one layer at a time, so that only that layer is in memory.
#pragma once

#include <map>
#include <vector>

#include "graph/executor.h"
#include "quantize/calibration/calibration_text.h"
#include "quantize/calibration/smoothing.h"
#include "quantize/panels.h"

namespace kinglet::quantize {

// One layer's weights, read from the source as floats. The last layer's include the final norm.
class FloatLayer {
 public:
  FloatLayer(const Job& job, int layer);
  FloatLayer(const FloatLayer&) = delete;
  FloatLayer& operator=(const FloatLayer&) = delete;

  const graph::Weights& weights() const { return weights_; }

 private:
  void load(const Job& job, graph::WeightId weight);

  graph::Weights weights_;
  std::vector<std::vector<float>> loaded_;
};

// The hidden states of all tokens, at the boundary between two layers.
class HiddenStates {
 public:
  using Embed = FunctionRef<void(Token token, std::span<float> row)>;
  // Receives one graph value of an unfused pass, for `count` tokens starting at `position`.
  using Observer =
      FunctionRef<void(graph::ValueId value, kernels::Strided<float> rows, int position, int count)>;

  // Without `embed`, tokens are looked up in the source's embedding.
  HiddenStates(const Job& job, const Windows& windows, Embed embed = {});

  // Call it for each layer in order. `between_passes` may throw to cancel.
  void run_layer(int layer, const graph::Weights& weights, FunctionRef<void()> between_passes,
                 Observer observer = {});

  std::span<const int> positions() const { return positions_; }  // by token, over all windows
  // [token][hidden]. After the last layer, they are the head's inputs.
  std::span<float> values() { return values_; }

 private:
  Job job_;
  graph::Executor executor_;
  std::vector<int> lengths_;  // by window
  std::vector<int> positions_;
  std::vector<float> values_;
};

using LayerSamples = std::map<graph::ValueId, Samples>;

// Runs `states` through the float weights of their next layer. Returns the inputs of its linear and attention
// ops and, for the last layer, of the head. `between_passes` may throw to cancel.
LayerSamples sample_layer(const Job& job, HiddenStates& states, int layer,
                          FunctionRef<void()> between_passes);

// The peak memory of one layer's float weights, its samples and the hidden states.
std::uint64_t calibration_bytes(const graph::Graph& graph, const Windows& windows);

}  // namespace kinglet::quantize
