#include "cache/cache.h"

#include "cache/footprint.h"
#include "cache/hybrid_cache.h"
#include "cache/kv/compressing_cache.h"
#include "cache/kv/full_cache.h"

namespace kinglet::cache {

std::uint64_t CacheConfig::max_bytes() const { return Footprint(*this).bytes_for(context); }

std::uint64_t CacheConfig::min_bytes(int sinks) const {
  constexpr int kMinFree = 32;
  if (is_full()) return max_bytes();
  return Footprint(*this).bytes_for(std::min(sinks + std::max(kMinFree, sinks / 4), context));
}

std::uint64_t CacheConfig::scratch_bytes(std::uint64_t bytes) const {
  const Footprint footprint(*this);
  return footprint.bookkeeping() + footprint.compression_scratch(bytes);
}

std::unique_ptr<Cache> make_cache(const CacheConfig& config, std::uint64_t bytes) {
  const std::uint64_t for_rings = HybridCache::own_bytes(config);
  std::unique_ptr<Cache> global;
  if (config.is_full()) {
    global = std::make_unique<FullCache>(config);
  } else {
    global = std::make_unique<CompressingCache>(config, bytes - for_rings);
  }
  return for_rings == 0 ? std::move(global) : std::make_unique<HybridCache>(config, std::move(global));
}

}  // namespace kinglet::cache
