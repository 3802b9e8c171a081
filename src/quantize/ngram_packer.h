// Makes a packed model's n-gram table, for speculative decoding. The model answers built-in requests, and its
// top predictions at each token count as soft n-gram counts, so that a few thousand tokens suffice.
#pragma once

#include "quantize/panels.h"
#include "runtime/engine.h"

namespace kinglet::quantize {

// The size of the table's section, which is known in advance.
std::uint64_t ngram_table_bytes(const graph::Graph& graph);
// The memory that making it takes, the model's included.
std::uint64_t ngram_packing_bytes(runtime::Engine& engine);
std::vector<speculative::NgramEntry> make_ngram_table(const std::shared_ptr<runtime::Engine>& engine,
                                                      ProgressFn report);

}  // namespace kinglet::quantize
