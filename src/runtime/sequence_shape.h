// A sequence's resolved SessionOptions (context, attention sinks, cache budget) and their memory needs.
#pragma once

#include <cstdint>
#include <memory>

#include "cache/footprint.h"
#include "kinglet/model.h"

namespace kinglet::runtime {

struct SequenceShape {
  // These refuse, and name the size needed, if the attention sinks would not fit.
  void pin_system_prompt(int count);                   // in tokens
  void set_adapters(int tokens, std::uint64_t bytes);  // their virtual tokens, and their own size
  void set_cache_budget(std::uint64_t budget);

  // The cache's budget, when each sequence may have `level` bytes.
  std::uint64_t cache_bytes_at(std::uint64_t level) const;
  // The same, plus the cache's scratch and the draft head's memory.
  std::uint64_t bytes_at(std::uint64_t level) const;
  // The part of those that is resident once a cache of `budget` has been given `tokens`.
  std::uint64_t resident(int tokens, std::uint64_t budget) const;
  // The largest cache whose bytes_at() fit in `room`, or else the smallest.
  std::uint64_t ceiling_within(std::uint64_t available) const;
  // The bytes used as a model's only session. More than `available` if that would be refused.
  std::uint64_t bytes_alone(std::uint64_t available) const;

  cache::CacheConfig config;
  std::shared_ptr<const cache::Footprint> footprint;
  int vocabulary = 0;
  int min_sinks = 0;  // whatever the system prompt
  int system_tokens = 0;
  int virtual_tokens = 0;
  int sinks = 0;                       // all of the above, as the cache counts them
  std::uint64_t adapter_bytes = 0;     // already in the adapters' Reservations
  std::uint64_t draft_file_bytes = 0;  // likewise
  std::uint64_t draft_head_bytes = 0;
  std::uint64_t cache_budget = 0;  // as the app gave it
  std::uint64_t min_cache_bytes = 0;
  std::uint64_t min_bytes = 0;  // bytes_at(min_cache_bytes)
  std::uint64_t max_cache_bytes = 0;
};

// Binary search: the highest number from `low` to `high` that passes, or else `low`. `passes` is monotonic.
std::uint64_t highest_passing(std::uint64_t low, std::uint64_t high, FunctionRef<bool(std::uint64_t)> passes);

}  // namespace kinglet::runtime
