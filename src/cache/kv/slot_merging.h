// KV merging: folds each evicted slot into the survivor with the most similar key. The survivor keeps its
// key, takes the attention-weighted mean of the values, and gains a score bias for the attention it absorbs.
//
// Only slots of one RoPE block merge. Their keys were centered alike, and the cache can be truncated at a
// block's start without leaving a trace of the later tokens.
#pragma once

#include "cache/kv/compression_scratch.h"

namespace kinglet::cache {

// For the slots from `first` to `end`, all in one RoPE block. Those to evict have the merge target kEvicted.
void merge_slots(const kernels::Kernels& path, int value_bits, int first, int end,
                 const CompressionScratch& scratch);

}  // namespace kinglet::cache
