#include "quantize/calibration/layerwise.h"

#include <algorithm>
#include <iterator>

#include "cache/ring.h"

namespace kinglet::quantize {
namespace {

constexpr int kPassRows = 128;  // every ring buffer can take a pass of this many rows

using graph::ValueId;

// An empty Samples for each input of the layer's linear and attention ops.
LayerSamples samples_for(const graph::Graph& graph, int layer) {
  LayerSamples samples;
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

FloatLayer::FloatLayer(const Job& job, int layer) : weights_(job.graph.weights.size()) {
  const graph::Graph& graph = job.graph;
  for (graph::ValueId id = graph.layers[layer].input + 1; id <= graph.last_op_of(layer); ++id) {
    for (const graph::WeightId weight : {graph.ops[id].weight, graph.ops[id].bias}) {
      if (weight != graph::kNone && id != graph.ops.back().output) load(job, weight);
    }
  }
}

void FloatLayer::load(const Job& job, graph::WeightId weight) {
  const graph::WeightSpec& spec = job.graph.weights[weight];
  if (!spec.is_matrix()) {
    weights_[weight].vector = loaded_.emplace_back(job.source.read_vector(weight)).data();
    return;
  }
  tensor::Matrix& matrix = weights_[weight].matrix = {.rows = spec.rows, .columns = spec.columns};
  std::vector<float>& panels = loaded_.emplace_back();
  panels.reserve(matrix.bytes() / sizeof(float));
  pack_matrix(job, weight, matrix.bits, {}, [&](Bytes bytes) {
    const std::span floats = format::as_array<float>(bytes);
    panels.insert(panels.end(), floats.begin(), floats.end());
  });
  matrix.data = reinterpret_cast<const std::uint8_t*>(panels.data());
}

HiddenStates::HiddenStates(const Job& job, const Windows& windows, Embed embed)
    : job_(job),
      executor_(job.path, job.graph, job.workers,
                {.capacity = kPassRows, .floats = true, .mode = graph::Mode::kCalibration}) {
  const std::size_t hidden = job.graph.hidden_size();
  for (const std::vector<Token>& window : windows) {
    lengths_.push_back(static_cast<int>(window.size()));
    for (int position = 0; position < lengths_.back(); ++position) positions_.push_back(position);
  }
  values_.resize(positions_.size() * hidden);
  float* row = values_.data();
  for (const std::vector<Token>& window : windows) {
    for (const Token token : window) {
      if (embed) {
        embed(token, {row, hidden});
      } else {
        job.source.read(job.graph.embedding(), token, {row, hidden});
      }
      job.graph.scale_embedding(row);
      row += hidden;
    }
  }
}

void HiddenStates::run_layer(int layer, const graph::Weights& weights, FunctionRef<void()> between_passes,
                             Observer observer) {
  const graph::Graph& graph = job_.graph;
  const graph::OutputKind output_kind =
      layer + 1 == graph.layer_count() ? graph::OutputKind::kFinal : graph::OutputKind::kHidden;
  float* state = values_.data();
  for (const int length : lengths_) {
    graph::LayerStates states(graph.layer_count());
    states[layer] = cache::make_float_state(job_.path, graph, layer, length);
    for (int first = 0; first < length; first += kPassRows) {
      std::vector<graph::Row> rows;
      for (int position = first; position < std::min(first + kPassRows, length); ++position) {
        rows.push_back({.position = position,
                        .states = &states,
                        .input = state,
                        .output_kind = output_kind,
                        .layer = layer,
                        .output = state});
        state += graph.hidden_size();
      }
      const auto observe = [&](graph::ValueId value, kernels::Strided<float> activations, int count) {
        if (observer) observer(value, activations, first, count);
      };
      executor_.run(weights, {.rows = rows,
                              .first_layer = layer,
                              .end_layer = layer + 1,
                              .threads = job_.workers.count(),
                              .observer = observe});
      between_passes();
    }
  }
}

std::uint64_t calibration_bytes(const graph::Graph& graph, const Windows& windows) {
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

LayerSamples sample_layer(const Job& job, HiddenStates& states, int layer,
                          FunctionRef<void()> between_passes) {
  LayerSamples all = samples_for(job.graph, layer);
  for (auto& [value, samples] : all) samples.values.reserve(states.positions().size() * samples.width);
  const auto observe = [&](ValueId value, kernels::Strided<float> rows, int position, int count) {
    const auto found = all.find(value);
    if (found == all.end()) return;
    Samples& samples = found->second;
    for (int row = 0; row < count; ++row) {
      const float* values = rows.data + row * rows.stride;
      const float scale = position + row == 0 && !is_attention_input(job.graph, value) ? kFirstTokenScale : 1;
      std::transform(values, values + samples.width, std::back_inserter(samples.values),
                     [&](float x) { return x * scale; });
    }
  };
  states.run_layer(layer, FloatLayer(job, layer).weights(), between_passes, observe);
  return all;
}

}  // namespace kinglet::quantize
