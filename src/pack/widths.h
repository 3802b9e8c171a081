// How many bits each matrix gets.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "graph/modules.h"
#include "tensor/matrix.h"

namespace kinglet::packing {

using Widths = std::vector<tensor::Width>;  // by WeightId; those of vectors mean nothing

// What PackOptions::bits stands for.
struct Bits {
  tensor::Width body;
  tensor::Width head;  // at 4 bits it would add half as much error again as all the rest

  static Bits named(std::string_view name);
  Widths widths(const graph::Graph& graph) const;
};

inline tensor::Matrix shape_of(const graph::WeightSpec& spec, tensor::Width width) {
  return {.width = width, .rows = spec.rows, .columns = spec.columns};
}

constexpr std::array kIntegerWidths = {tensor::Width::k4, tensor::Width::k5, tensor::Width::k6,
                                       tensor::Width::k8};

// The KL divergence that one matrix alone is expected to add, at each of those widths.
using Harm = std::array<double, kIntegerWidths.size()>;

Widths widths_of(const graph::Weights& weights);
std::uint64_t matrix_bytes(const graph::Graph& graph, const Widths& widths);

// For the least harm within `bytes` for all matrices, which must be enough for 4 bits.
Widths choose_widths(const graph::Graph& graph, std::span<const Harm> harms, std::uint64_t bytes);

}  // namespace kinglet::packing
