// An adapter's weights as Kinglet's adapter file holds them: int8, with a scale for each row of a LowRank.
#pragma once

#include <cstdint>
#include <vector>

#include "adapter/tensors.h"

namespace kinglet::adapter {

// How much each weight mattered to what the adapter has learned, for training that goes on from it. A
// weight's importance is its row's factor times its column's. The matrices are each layer's down and up, or
// the prompt.
struct Importance {
  // The training runs behind the adapter, of which older ones count less. Each is split by its kinds of data.
  struct Runs {
    float text = 0;
    float chats = 0;

    float total() const { return text + chats; }
  };

  std::vector<float> rows;
  std::vector<std::uint8_t> columns;  // 2^(-byte / 8)
  Runs runs{};
};

struct QuantizedTensors {
  struct Layer {
    graph::WeightId weight = graph::kNone;
    int rank = 0;
  };

  std::vector<Layer> layers;            // sorted by WeightId
  std::vector<float> scales;            // for each layer: those of down's rows, and then of up's
  std::vector<std::int8_t> components;  // for each layer: down, and then up
  std::vector<float> prompt;            // small enough to stay float
  Importance importance;                // empty unless Kinglet trained it

  std::uint64_t bytes() const {
    return components.size() + importance.columns.size() +
           (scales.size() + prompt.size() + importance.rows.size()) * sizeof(float);
  }
};

// Refuses weights that are not finite.
QuantizedTensors quantize_tensors(const graph::Graph& graph, const Tensors& tensors);
Tensors dequantize_tensors(const graph::Graph& graph, const QuantizedTensors& quantized);

}  // namespace kinglet::adapter
