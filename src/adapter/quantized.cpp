#include "adapter/quantized.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.h"
#include "tensor/matrix.h"

namespace kinglet::adapter {
namespace {

constexpr float kMaxInt8 = 127;

void require_finite(std::span<const float> values) {
  if (!tensor::all_finite(values))
    fail(ErrorCode::kInvalidArgument, "the adapter holds a NaN or an infinity");
}

void quantize_rows(std::span<const float> rows, int rank, std::size_t width, QuantizedTensors& out) {
  if (rank < 1 || rows.size() != rank * width)
    fail(ErrorCode::kInvalidArgument, "{} values do not make {} rows of {}", rows.size(), rank, width);
  require_finite(rows);
  for (; !rows.empty(); rows = rows.subspan(width)) {
    const auto [min_value, max_value] = std::ranges::minmax(rows.first(width));
    const float step = std::max(-min_value, max_value) / kMaxInt8;
    const float scale = out.scales.emplace_back(std::isnormal(step) ? step : 0);
    for (const float value : rows.first(width))
      out.components.push_back(static_cast<std::int8_t>(scale > 0 ? std::lround(value / scale) : 0));
  }
}

}  // namespace

QuantizedTensors quantize_tensors(const graph::Graph& graph, const Tensors& tensors) {
  require_finite(tensors.prompt);
  QuantizedTensors quantized;
  quantized.prompt = tensors.prompt;
  std::size_t count = 0;
  for (const LowRank& layer : tensors.layers) count += layer.down.size() + layer.up.size();
  quantized.components.reserve(count);
  for (const LowRank& layer : tensors.layers) {
    quantized.layers.push_back({layer.weight, layer.rank});
    quantize_rows(layer.down, layer.rank, graph.weights[layer.weight].columns, quantized);
    quantize_rows(layer.up, layer.rank, graph.weights[layer.weight].rows, quantized);
  }
  return quantized;
}

Tensors dequantize_tensors(const graph::Graph& graph, const QuantizedTensors& quantized) {
  const float* scale = quantized.scales.data();
  const std::int8_t* component = quantized.components.data();
  const auto next_rows = [&](int rank, std::size_t width) {
    std::vector<float> rows;
    rows.reserve(rank * width);
    for (int row = 0; row < rank; ++row, ++scale) {
      for (std::size_t column = 0; column < width; ++column) rows.push_back(*scale * *component++);
    }
    return rows;
  };
  Tensors tensors{{}, quantized.prompt};
  for (const auto& [weight, rank] : quantized.layers) {
    const graph::WeightSpec& spec = graph.weights[weight];
    tensors.layers.push_back({weight, rank, next_rows(rank, spec.columns), next_rows(rank, spec.rows)});
  }
  return tensors;
}

}  // namespace kinglet::adapter
