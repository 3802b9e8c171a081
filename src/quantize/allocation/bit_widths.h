// How many bits each matrix gets.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "graph/modules.h"
#include "tensor/matrix.h"

namespace kinglet::quantize {

using BitWidths = std::vector<tensor::BitWidth>;  // by WeightId; those of vectors mean nothing

// What PackOptions::bits stands for.
struct Bits {
  tensor::BitWidth body;
  tensor::BitWidth head;  // at 4 bits it would add half as much error again as all the rest

  static Bits named(std::string_view name);
  BitWidths widths(const graph::Graph& graph) const;
};

inline tensor::Matrix shape_of(const graph::WeightSpec& spec, tensor::BitWidth width) {
  return {.width = width, .rows = spec.rows, .columns = spec.columns};
}

constexpr std::array kIntegerWidths = {tensor::BitWidth::k4, tensor::BitWidth::k5, tensor::BitWidth::k6,
                                       tensor::BitWidth::k8};

// The KL divergence that one matrix alone is expected to add, at each of those widths.
using KlByBitWidth = std::array<double, kIntegerWidths.size()>;

BitWidths widths_of(const graph::Weights& weights);
std::uint64_t matrix_bytes(const graph::Graph& graph, const BitWidths& widths);

// For the least harm within `bytes` for all matrices, which must be enough for 4 bits.
BitWidths choose_widths(const graph::Graph& graph, std::span<const KlByBitWidth> harms, std::uint64_t bytes);

}  // namespace kinglet::quantize
