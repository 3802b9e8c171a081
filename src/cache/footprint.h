// The memory that a cache of some design takes. The memory pool asks before every pass, so only the
// constructor allocates.
#pragma once

#include <cstdint>

#include "cache/layout.h"

namespace kinglet::cache {

class Footprint {
 public:
  explicit Footprint(const CacheConfig& design);

  // The budget that holds `tokens` uncompressed, and the most tokens that a budget holds so.
  std::uint64_t bytes_for(int tokens) const;
  int tokens_within(std::uint64_t budget) const;

  // What a cache needs besides its budget: always, and to compress itself. Neither falls as it grows.
  std::uint64_t bookkeeping() const { return bookkeeping_; }
  std::uint64_t compression_scratch(std::uint64_t budget) const;
  // Each head's keys and values start and end within a page.
  std::uint64_t page_slack() const { return page_slack_; }

  // The most that is resident while a cache of `budget` grows to `tokens`, with all of the above.
  std::uint64_t resident(int tokens, std::uint64_t budget) const;
  // The same for Cache::branch() of a cache of `shared` tokens.
  std::uint64_t resident_in_branch(int shared, int tokens) const;

 private:
  CacheLayout layout_;
  bool is_full_;
  int workers_;
  std::uint64_t ring_bytes_;
  std::uint64_t header_bytes_;
  std::uint64_t block_bytes_;
  std::uint64_t bookkeeping_;
  std::uint64_t page_slack_;
};

}  // namespace kinglet::cache
