// Learns how much each slot of a head is used, by running the sampled queries against it once more. Doing so
// apart from attention keeps that fast, and keeps the result the same for any threads and batches.
#pragma once

#include "cache/head_reader.h"
#include "cache/workbench.h"

namespace kinglet::cache {

// Writes to bench.use the mean share of attention of each old slot, and then of each recent one that is not
// pinned. False if there was no sample.
bool observe(const Design& design, const Geometry& geometry, const Timeline& timeline, const Turns& turns,
             int layer, const Codec& codec, const Head& head, const Workbench& bench);

}  // namespace kinglet::cache
