// Runs a few windows of text through a model one layer at a time, so that only that layer is in memory.
#pragma once

#include <map>
#include <vector>

#include "format/container.h"
#include "graph/executor.h"
#include "quantize/calibration/calibration_text.h"
#include "quantize/calibration/smoothing.h"
#include "quantize/panels.h"

namespace kinglet::quantize {

// One layer's weights, except tables, read from the source as floats. The last layer's include the final
// norm.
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
  // Receives one graph value of an unfused pass, for `count` tokens starting at `position`.
  using Observer =
      FunctionRef<void(graph::ValueId value, kernels::Strided<float> rows, int position, int count)>;
  using OnExpertInput = FunctionRef<void(graph::WeightId leader, int position, const float* input)>;

  // Borrows all three. Without `look_up`, tokens are looked up in the source's embedding and tables.
  HiddenStates(const Job& job, const Windows& windows, graph::LookUp look_up = {});

  // Call it for each layer in order. `between_passes` may throw to cancel.
  void run_layer(int layer, const graph::Weights& weights, FunctionRef<void()> between_passes,
                 Observer observer = {}, OnExpertInput on_expert_input = {});

  std::span<const int> positions() const { return positions_; }  // by token, over all windows
  // One row for each token. After the last layer, they start with the head's inputs.
  tensor::Rows values() {
    return {values_.data(), static_cast<std::size_t>(executor_.plan().boundary_width)};
  }

 private:
  Job job_;
  const Windows& windows_;
  graph::LookUp look_up_;
  graph::Executor executor_;
  std::vector<int> positions_;
  std::vector<float> values_;
};

// The head's inputs in a packed model, as [tokens][hidden size]. It releases the file's pages as it goes.
std::vector<float> packed_head_inputs(const Job& job, const Windows& windows,
                                      const format::MappedContainer& file, const graph::Weights& weights,
                                      ProgressFn report);

struct LayerSamples {
  std::map<graph::ValueId, Samples> values;
  std::map<graph::WeightId, Samples> expert_activations;  // by down projection. An idle expert has none.
};

// Runs `states` through the float weights of their next layer. Returns the inputs of its linear and attention
// ops and, for the last layer, of the head. `between_passes` may throw to cancel.
LayerSamples sample_layer(const Job& job, HiddenStates& states, int layer,
                          FunctionRef<void()> between_passes);

// The peak memory of one layer's float weights, its samples and the hidden states.
std::uint64_t calibration_bytes(const graph::Graph& graph, const Windows& windows);

}  // namespace kinglet::quantize
