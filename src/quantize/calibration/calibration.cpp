#include "quantize/calibration/calibration.h"

#include <algorithm>
#include <iterator>

namespace kinglet::quantize {
namespace {

using graph::ValueId;

// An empty Samples for each input of the layer's linear and attention ops.
std::map<ValueId, Samples> samples_for(const graph::Graph& graph, int layer) {
  std::map<ValueId, Samples> samples;
  for (ValueId id = graph.layers[layer].input + 1; id <= graph.last_op_of(layer); ++id) {
    const graph::Op& op = graph.ops[id];
    const int sampled_inputs = op.is(graph::ops::kAttention) ? 3 : op.is(graph::ops::kLinear) ? 1 : 0;
    for (int input = 0; input < sampled_inputs; ++input)
      samples[op.inputs[input]].width = graph.ops[op.inputs[input]].width;
  }
  return samples;
}

bool is_attention_input(const graph::Graph& graph, ValueId value) {
  return std::ranges::any_of(graph.ops, [&](const graph::Op& op) {
    return op.is(graph::ops::kAttention) && std::ranges::count(op.inputs, value) > 0;
  });
}

}  // namespace

std::uint64_t Calibration::bytes(const graph::Graph& graph, const Windows& windows) {
  std::uint64_t tokens = 0;
  for (const std::vector<Token>& window : windows) tokens += window.size();
  std::uint64_t max_floats = 0;
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    std::uint64_t floats = tokens * graph.hidden_size();
    for (const auto& [value, samples] : samples_for(graph, layer)) floats += tokens * samples.width;
    for (ValueId id = graph.layers[layer].input + 1; id <= graph.layers[layer].output; ++id) {
      if (graph.ops[id].weight != graph::kNone) floats += graph.weights[graph.ops[id].weight].size();
    }
    max_floats = std::max(max_floats, floats);
  }
  return max_floats * sizeof(float);
}

void Calibration::run_layer(int layer, FunctionRef<void()> between_passes) {
  samples_ = samples_for(job_.graph, layer);
  for (auto& [value, samples] : samples_) samples.values.reserve(positions().size() * samples.width);
  const auto observe = [&](ValueId value, kernels::Strided<float> rows, int position, int count) {
    const auto found = samples_.find(value);
    if (found == samples_.end()) return;
    Samples& samples = found->second;
    for (int row = 0; row < count; ++row) {
      const float* values = rows.data + row * rows.stride;
      const float scale =
          position + row == 0 && !is_attention_input(job_.graph, value) ? kFirstTokenScale : 1;
      std::transform(values, values + samples.width, std::back_inserter(samples.values),
                     [&](float x) { return x * scale; });
    }
  };
  states_.run_layer(layer, FloatLayer(job_, layer).weights(), between_passes, observe);
}

}  // namespace kinglet::quantize
