// The default size of a packed model, for when neither a bit width nor a size is given.
#pragma once

#include <cstdint>

#include "format/gguf/file.h"
#include "graph/graph.h"

namespace kinglet::quantize {

// The byte budget for all matrices, between those of `--bits 4` and `--bits 8`. `other_bytes` is the rest of
// the file, and `source_bits` is format::History::source_bits.
std::uint64_t default_matrix_bytes(const graph::Graph& graph, std::uint64_t other_bytes, double source_bits);

// The uniform bits per weight, scales included, with the same mean squared error as the file's mixture of
// types. 0 if no tensor is quantized.
double effective_bits(const format::gguf::File& file);

}  // namespace kinglet::quantize
