#include "pack/calibration.h"

#include <algorithm>

#include "cache/ring.h"

namespace kinglet::packing {
namespace {

using graph::kNone;
using graph::OpKind;
using graph::ValueId;

constexpr int kPassRows = 128;  // no ring has room for fewer

}  // namespace

Calibration::Calibration(const Job& job, const std::vector<std::vector<Token>>& windows)
    : job_(job),
      executor_(job.path, job.graph, job.workers, {.capacity = kPassRows, .floats = true, .fuse = false}) {
  const std::size_t hidden = job.graph.hidden_size();
  for (const std::vector<Token>& tokens : windows) {
    Window& window = windows_.emplace_back(
        Window{static_cast<int>(tokens.size()), std::vector<float>(tokens.size() * hidden)});
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      positions_.push_back(static_cast<int>(i));
      job.source.read(job.graph.embedding(), tokens[i], std::span(window.stream).subspan(i * hidden, hidden));
      job.graph.scale_embedding(&window.stream[i * hidden]);
    }
  }
}

void Calibration::load(graph::WeightId weight) {
  const graph::WeightSpec& spec = job_.graph.weights[weight];
  if (!spec.is_matrix()) {
    weights_[weight].vector = loaded_.emplace_back(job_.source.read_vector(weight)).data();
    return;
  }
  tensor::Matrix& matrix = weights_[weight].matrix = {.rows = spec.rows, .columns = spec.columns};
  std::vector<float>& panels = loaded_.emplace_back();
  panels.reserve(matrix.bytes() / sizeof(float));
  pack_matrix(job_, weight, matrix.width, {}, [&](Bytes bytes) {
    const std::span floats(reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float));
    panels.insert(panels.end(), floats.begin(), floats.end());
  });
  matrix.data = reinterpret_cast<const std::uint8_t*>(panels.data());
}

void Calibration::run_layer(int layer, FunctionRef<void()> between_passes) {
  const graph::Graph& graph = job_.graph;
  weights_.assign(graph.weights.size(), {});
  samples_.clear();
  const ValueId head = graph.ops.back().output;
  for (ValueId id = graph.layers[layer].input + 1; id <= graph.last_op_with(layer); ++id) {
    const graph::Op& op = graph.ops[id];
    for (const graph::WeightId weight : {op.weight, op.bias}) {
      if (weight != kNone && id != head) load(weight);
    }
    const int watched = op.kind == OpKind::kAttention ? 3 : op.kind == OpKind::kLinear ? 1 : 0;
    for (int input = 0; input < watched; ++input)
      samples_[op.inputs[input]].width = graph.ops[op.inputs[input]].width;
  }
  std::size_t tokens = 0;
  for (const Window& window : windows_) tokens += window.tokens;
  for (auto& [value, samples] : samples_) samples.values.reserve(tokens * samples.width);
  for (Window& window : windows_) run_window(layer, window, between_passes);
  loaded_.clear();
}

void Calibration::run_window(int layer, Window& window, FunctionRef<void()> between_passes) {
  const graph::Graph& graph = job_.graph;
  graph::LayerStates states(graph.layer_count());
  states[layer] = cache::make_float_state(job_.path, graph, layer, window.tokens);
  const auto is_attended = [&](ValueId value) {
    return std::ranges::any_of(graph.ops, [&](const graph::Op& op) {
      return op.kind == OpKind::kAttention && std::ranges::count(op.inputs, value) > 0;
    });
  };
  const graph::Want want = layer + 1 == graph.layer_count() ? graph::Want::kFinal : graph::Want::kHidden;
  for (int first = 0; first < window.tokens; first += kPassRows) {
    std::vector<graph::Row> rows;
    for (int position = first; position < std::min(first + kPassRows, window.tokens); ++position) {
      float* stream = &window.stream[static_cast<std::size_t>(position) * graph.hidden_size()];
      rows.push_back({.position = position,
                      .states = &states,
                      .input = stream,
                      .want = want,
                      .layer = layer,
                      .output = stream});
    }
    const auto observe = [&](ValueId value, kernels::Strided<float> seen, int count) {
      const auto found = samples_.find(value);
      if (found == samples_.end()) return;
      Samples& samples = found->second;
      for (int row = 0; row < count; ++row) {
        const float* values = seen.data + row * seen.stride;
        const float share = first + row == 0 && !is_attended(value) ? kFirstTokenShare : 1;
        std::transform(values, values + samples.width, std::back_inserter(samples.values),
                       [&](float x) { return x * share; });
      }
    };
    executor_.run(weights_, {.rows = rows,
                             .first_layer = layer,
                             .end_layer = layer + 1,
                             .threads = job_.workers.count(),
                             .observer = observe});
    between_passes();
  }
}

}  // namespace kinglet::packing
