// One adapter in memory. It keeps the form that it came in: decoding waits on memory, so bytes stay bytes.
#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "adapter/rounded.h"
#include "kernels/kernels.h"

namespace kinglet::adapter {

class Numbers {
 public:
  struct Layer {
    graph::WeightId weight;
    kernels::Components down;
    kernels::Components up;
    const float* scales;  // as in Rounded; null for floats

    int rank() const { return down.count; }
    float scale(int component) const {
      return scales != nullptr ? scales[component] * scales[rank() + component] : 1;
    }
  };

  // Borrows the graph.
  Numbers(const graph::Graph& graph, std::variant<Tensors, Rounded> held);
  Numbers(Numbers&&) = default;

  std::span<const Layer> layers() const { return layers_; }
  std::span<const float> prompt() const { return prompt_; }
  int virtual_tokens() const { return static_cast<int>(prompt_.size() / graph_.hidden_size()); }
  std::uint64_t identity() const { return identity_; }  // a checksum of all that changes a result

  Tensors floats() const;
  Rounded rounded() const;

 private:
  void view(const Tensors& tensors);
  void view(const Rounded& rounded);

  const graph::Graph& graph_;
  std::variant<Tensors, Rounded> held_;
  std::vector<Layer> layers_;
  std::span<const float> prompt_;
  std::uint64_t identity_ = 0;
};

}  // namespace kinglet::adapter
