// One LoRA or prompt-tuning adapter in memory, as f32 or int8. It keeps the form that it was loaded in:
// decoding is memory-bound, so int8 is not expanded to floats.
#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "adapter/quantized.h"
#include "kernels/kernels.h"

namespace kinglet::adapter {

class AdapterWeights {
 public:
  struct Layer {
    graph::WeightId weight;
    kernels::LowRankRows down;
    kernels::LowRankRows up;
    const float* scales;  // as in QuantizedTensors; null for floats

    int rank() const { return down.count; }
    float scale(int component) const {
      return scales != nullptr ? scales[component] * scales[rank() + component] : 1;
    }
  };

  // Borrows the graph.
  AdapterWeights(const graph::Graph& graph, std::variant<Tensors, QuantizedTensors> held);
  AdapterWeights(AdapterWeights&&) = default;

  std::span<const Layer> layers() const { return layers_; }
  std::span<const float> prompt() const { return prompt_; }
  int virtual_tokens() const { return static_cast<int>(prompt_.size() / graph_.hidden_size()); }
  std::uint64_t identity() const { return identity_; }  // a checksum of all that affects the output

  Tensors floats() const;
  QuantizedTensors quantized() const;

 private:
  void view(const Tensors& tensors);
  void view(const QuantizedTensors& quantized);

  const graph::Graph& graph_;
  std::variant<Tensors, QuantizedTensors> held_;
  std::vector<Layer> layers_;
  std::span<const float> prompt_;
  std::uint64_t identity_ = 0;
};

}  // namespace kinglet::adapter
