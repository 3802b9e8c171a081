#include "cache/cache.h"

#include "cache/footprint.h"
#include "cache/hybrid_cache.h"
#include "cache/kv/compressing_cache.h"
#include "cache/kv/full_cache.h"

namespace kinglet::cache {

std::uint64_t CacheConfig::max_bytes() const { return Footprint(*this).bytes_for(context); }

std::uint64_t CacheConfig::min_bytes(int pinned) const {
  constexpr int kMinFree = 32;
  if (is_full()) return max_bytes();
  return Footprint(*this).bytes_for(std::min(pinned + std::max(kMinFree, pinned / 4), context));
}

std::uint64_t CacheConfig::scratch_bytes(std::uint64_t bytes) const {
  const Footprint footprint(*this);
  return footprint.bookkeeping() + footprint.compression_scratch(bytes);
}

std::unique_ptr<Cache> make_cache(const CacheConfig& design, std::uint64_t bytes) {
  const std::uint64_t for_rings = HybridCache::own_bytes(design);
  std::unique_ptr<Cache> global;
  if (design.is_full()) {
    global = std::make_unique<FullCache>(design);
  } else {
    global = std::make_unique<CompressingCache>(design, bytes - for_rings);
  }
  return for_rings == 0 ? std::move(global) : std::make_unique<HybridCache>(design, std::move(global));
}

}  // namespace kinglet::cache
