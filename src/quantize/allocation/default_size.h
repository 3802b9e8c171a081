// How large a model is packed when neither a bit width nor a size is given.
#pragma once

#include <cstdint>

#include "format/gguf/file.h"
#include "graph/graph.h"

namespace kinglet::quantize {

// The bytes for all matrices: at least those of `--bits 4`, and at most those of `--bits 8`. `besides` is the
// rest of the file, and `source_bits` is format::History's.
std::uint64_t default_matrix_bytes(const graph::Graph& graph, std::uint64_t besides, double source_bits);

// The one bit width, with its scales, that has the same mean squared error as the file's mixture of types. 0
// if no tensor is quantized.
double quantized_bits(const format::gguf::File& file);

}  // namespace kinglet::quantize
