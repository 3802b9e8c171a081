// Computes a KV cache's memory use from its config. The memory pool asks before every pass, so only the
// constructor allocates.
#pragma once

#include <cstdint>

#include "cache/layout.h"

namespace kinglet::cache {

class Footprint {
 public:
  explicit Footprint(const CacheConfig& config);

  // The budget that holds `tokens` uncompressed, and the inverse: the most tokens that a budget holds.
  std::uint64_t bytes_for(int tokens) const;
  int tokens_within(std::uint64_t budget) const;

  // Memory on top of the budget: needed always, and needed only to compress. Neither falls as it grows.
  std::uint64_t bookkeeping() const { return bookkeeping_; }
  std::uint64_t compression_scratch(std::uint64_t budget) const;
  // Allows for the partly used pages at both ends of each head's keys and values.
  std::uint64_t page_slack() const { return page_slack_; }

  // Peak resident bytes while a cache of `budget` grows to `tokens`, including all of the above.
  std::uint64_t resident(int tokens, std::uint64_t budget) const;
  // The same for Cache::branch() of a cache of `shared` tokens.
  std::uint64_t resident_in_branch(int shared, int tokens) const;

 private:
  CacheLayout layout_;
  bool is_full_;
  int workers_;
  std::uint64_t fixed_bytes_;
  std::uint64_t header_bytes_;
  std::uint64_t block_bytes_;
  std::uint64_t bookkeeping_;
  std::uint64_t page_slack_;
};

}  // namespace kinglet::cache
