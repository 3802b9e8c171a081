#include "adapter/adapter_weights.h"

#include <array>

#include "format/container.h"

namespace kinglet::adapter {
namespace {

Bytes bytes_of(const kernels::LowRankRows& rows) {
  return {static_cast<const std::byte*>(rows.data),
          rows.count * rows.stride * (rows.is_int8 ? 1 : sizeof(float))};
}

}  // namespace

AdapterWeights::AdapterWeights(const graph::Graph& graph, std::variant<Tensors, QuantizedTensors> held)
    : graph_(graph), held_(std::move(held)) {
  std::visit([this](const auto& tensors) { view(tensors); }, held_);
  format::Checksum checksum;
  for (const Layer& layer : layers_) {
    const std::array<int, 3> shape = {layer.weight, layer.rank(), layer.down.is_int8 ? 1 : 0};
    checksum.add(std::as_bytes(std::span(shape)));
    checksum.add(bytes_of(layer.down));
    checksum.add(bytes_of(layer.up));
    if (layer.scales != nullptr) checksum.add(std::as_bytes(std::span(layer.scales, 2 * layer.rank())));
  }
  checksum.add(std::as_bytes(prompt_));
  identity_ = checksum.value();
}

void AdapterWeights::view(const Tensors& tensors) {
  prompt_ = tensors.prompt;
  for (const auto& [weight, rank, down, up] : tensors.layers) {
    layers_.push_back({weight,
                       {down.data(), false, down.size() / rank, rank},
                       {up.data(), false, up.size() / rank, rank},
                       nullptr});
  }
}

void AdapterWeights::view(const QuantizedTensors& quantized) {
  prompt_ = quantized.prompt;
  const float* scales = quantized.scales.data();
  const std::int8_t* down = quantized.components.data();
  for (const auto& [weight, rank] : quantized.layers) {
    const std::size_t columns = graph_.weights[weight].columns;
    const std::size_t rows = graph_.weights[weight].rows;
    layers_.push_back(
        {weight, {down, true, columns, rank}, {down + rank * columns, true, rows, rank}, scales});
    down += rank * (columns + rows);
    scales += 2 * rank;
  }
}

Tensors AdapterWeights::floats() const {
  const auto* quantized = std::get_if<QuantizedTensors>(&held_);
  return quantized != nullptr ? dequantize_tensors(graph_, *quantized) : std::get<Tensors>(held_);
}

QuantizedTensors AdapterWeights::quantized() const {
  const auto* tensors = std::get_if<Tensors>(&held_);
  return tensors != nullptr ? quantize_tensors(graph_, *tensors) : std::get<QuantizedTensors>(held_);
}

}  // namespace kinglet::adapter
