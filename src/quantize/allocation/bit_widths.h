// Bit allocation: each matrix's bit width, from a `--bits` preset or by sensitivity within a byte budget.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "graph/modules.h"
#include "tensor/matrix.h"
#include "tensor/quant_types.h"

namespace kinglet::quantize {

using BitWidths = std::vector<tensor::BitWidth>;  // by WeightId; ignored for vectors

// The bit widths that a value of PackOptions::bits stands for.
struct BitsPreset {
  tensor::BitWidth body;
  tensor::BitWidth head;

  static BitsPreset named(std::string_view name);
  BitWidths bit_widths(const graph::Graph& graph) const;
};

inline tensor::Matrix shape_of(const graph::WeightSpec& spec, tensor::BitWidth bits) {
  return {.bits = bits, .rows = spec.rows, .columns = spec.columns};
}

// The KL divergence that quantizing one matrix alone is expected to add, at each of tensor::kIntegerTypes.
using KlByBitWidth = std::array<double, tensor::kIntegerTypes.size()>;

BitWidths bit_widths_of(const graph::Weights& weights);
std::uint64_t matrix_bytes(const graph::Graph& graph, const BitWidths& bit_widths);

// Minimizes the summed KL, greedily, within `bytes` for all matrices. `bytes` must be enough for 4 bits.
BitWidths choose_bit_widths(const graph::Graph& graph, std::span<const KlByBitWidth> sensitivities,
                            std::uint64_t bytes);

}  // namespace kinglet::quantize
