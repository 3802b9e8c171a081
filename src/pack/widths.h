// How many bits each matrix gets.
#pragma once

#include <string_view>

#include "base/error.h"
#include "graph/graph.h"
#include "tensor/matrix.h"

namespace kinglet::packing {

struct Widths {
  tensor::Width body;
  tensor::Width head;  // at 4 bits it would add half as much error again as all the rest

  static Widths named(std::string_view bits) {
    using enum tensor::Width;
    if (bits == "4") return {k4, k6};
    if (bits == "5") return {k5, k6};
    if (bits == "6") return {k6, k6};
    if (bits == "8") return {k8, k8};
    if (bits == "f32") return {kF32, kF32};
    fail(ErrorCode::kInvalidArgument, "bits must be 4, 5, 6, 8 or f32, not \"{}\"", bits);
  }

  tensor::Matrix shape(const graph::Graph& graph, graph::WeightId weight) const {
    const graph::WeightSpec& spec = graph.weights[weight];
    return {.width = weight == graph.head() ? head : body, .rows = spec.rows, .columns = spec.columns};
  }
};

}  // namespace kinglet::packing
