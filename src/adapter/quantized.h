// An adapter's weights as Kinglet's adapter file holds them: int8, with a scale for each row of a LowRank.
#pragma once

#include <cstdint>
#include <vector>

#include "adapter/tensors.h"

namespace kinglet::adapter {

struct QuantizedTensors {
  struct Layer {
    graph::WeightId weight = graph::kNone;
    int rank = 0;
  };

  std::vector<Layer> layers;            // sorted by WeightId
  std::vector<float> scales;            // for each layer: those of down's rows, and then of up's
  std::vector<std::int8_t> components;  // for each layer: down, and then up
  std::vector<float> prompt;            // small enough to stay float

  std::uint64_t bytes() const { return components.size() + (scales.size() + prompt.size()) * sizeof(float); }
};

// Refuses weights that are not finite.
QuantizedTensors quantize_tensors(const graph::Graph& graph, const Tensors& tensors);
Tensors dequantize_tensors(const graph::Graph& graph, const QuantizedTensors& quantized);

}  // namespace kinglet::adapter
