// Folds each slot that must go into the survivor whose key is most like its own. That one keeps its key,
// takes the mean of their values, and gains a bias for the attention that the other used to get.
//
// Only slots of one epoch merge. Their keys were centred alike, and the cache can be cut at an epoch's start
// without leaving anything of the later tokens.
#pragma once

#include "cache/kv/compression_scratch.h"

namespace kinglet::cache {

// For the slots from `first` to `end`, of one epoch. Those that must go have kNowhere as their host.
void merge_slots(const kernels::Kernels& path, int value_bits, int first, int end,
                 const CompressionScratch& work);

}  // namespace kinglet::cache
