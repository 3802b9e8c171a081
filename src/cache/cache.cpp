#include "cache/cache.h"

#include "cache/footprint.h"
#include "cache/hybrid_cache.h"
#include "cache/kv/compressing_cache.h"
#include "cache/kv/full_cache.h"
#include "cache/recurrent_cache.h"

namespace kinglet::cache {

std::uint64_t CacheConfig::fixed_bytes() const {
  return graph->has_recurrent_layers() ? RecurrentCache::own_bytes(*graph) : HybridCache::own_bytes(*this);
}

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
  const std::uint64_t fixed = config.fixed_bytes();
  std::unique_ptr<Cache> global;
  if (config.is_full()) {
    global = std::make_unique<FullCache>(config);
  } else {
    global = std::make_unique<CompressingCache>(config, bytes - fixed);
  }
  if (config.graph->has_recurrent_layers())
    return std::make_unique<RecurrentCache>(config, std::move(global));
  return fixed == 0 ? std::move(global) : std::make_unique<HybridCache>(config, std::move(global));
}

}  // namespace kinglet::cache
