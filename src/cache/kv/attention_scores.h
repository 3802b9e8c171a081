// Learns how much each slot of a head is used, by running the sampled queries against it once more. Doing so
// apart from attention keeps that fast, and keeps the result the same for any threads and batches.
#pragma once

#include "cache/kv/compression_scratch.h"
#include "cache/kv/head_attention.h"

namespace kinglet::cache {

// Writes to bench.use the mean share of attention of each old slot, and then of each recent one that is not
// pinned. False if there was no sample.
bool observe(const CacheConfig& design, const CacheLayout& layout, const PositionMap& position_map,
             const RopeTable& rope_table, int layer, const Codec& codec, const Head& head,
             const CompressionScratch& work);

}  // namespace kinglet::cache
