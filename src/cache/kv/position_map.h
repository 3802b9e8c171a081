// Maps token positions to KV cache slots. It is the same for all of a cache's heads.
//
//   recent slots, 8 bits:       the attention sinks, then all tokens from recent_from() to `length`
//   old slots, any bit width:   what each head has kept of the tokens between: first the far, then the near
//
// A model cannot attend further back than it was trained to, so distances are capped. Tokens before
// `near_from` are far: their keys have RoPE at position 0. A query attends to them and to the sinks as if it
// stood at position CacheLayout::max_distance.
#pragma once

#include <array>
#include <cstdint>

#include "cache/cache.h"

namespace kinglet::cache {

// To measure which slots get attention, the cache samples the queries of a few of the latest tokens.
constexpr int kSamples = 8;
constexpr int kSampleStride = 8;
constexpr int kSampledSpan = kSamples * kSampleStride;

constexpr bool is_sampled(int position) { return position % kSampleStride == kSampleStride - 1; }
constexpr int sample_index(int position) { return position / kSampleStride % kSamples; }

struct PositionMap {
  std::int32_t length = 0;
  std::int32_t sinks = kMinSinks;
  std::int32_t aged = 0;               // tokens that have left the recent tier
  std::int32_t near_from = 0;          // the start of a RoPE block
  std::int32_t intact_from = 0;        // every token from here on still has its own slot in every head
  std::int32_t reply_from = 0;         // see Cache::mark_reply(); 0: none
  std::int32_t exact_rewind_from = 0;  // tokens before this affected eviction, or were to be replayed
  std::int32_t recent_blocks = 0;
  std::array<std::int32_t, kSamples> samples{};  // the sampled queries' positions; 0: none

  int recent_from() const { return sinks + aged; }
  int recent_slots() const { return length - aged; }
  int slot_of(int position) const { return position < sinks ? position : position - aged; }
  bool is_capped() const { return near_from > 0; }
  bool is_compressed() const { return aged > 0; }
};

}  // namespace kinglet::cache
