// Measures the attention that each slot of a head receives, by rerunning the sampled queries against it.
// Doing so outside the attention op keeps that fast, and keeps the result independent of threads and batches.
#pragma once

#include "cache/kv/compression_scratch.h"
#include "cache/kv/head_attention.h"

namespace kinglet::cache {

// Writes to scratch.usage the mean attention weight of each old slot, and then of each recent one that is not
// a sink. Returns false if there was no sampled query.
bool measure_attention(const CacheConfig& config, const CacheLayout& layout, const PositionMap& position_map,
                       const RopeTable& rope_table, int layer, const Codec& codec, const Head& head,
                       const CompressionScratch& scratch);

}  // namespace kinglet::cache
