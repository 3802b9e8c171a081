#include "cache/cache.h"

#include "cache/compressing_cache.h"
#include "cache/full_cache.h"
#include "cache/hybrid_cache.h"

namespace kinglet::cache {
namespace {

std::uint64_t uncompressed_bytes(const Design& design, int tokens) {
  const Geometry geometry(design);
  return geometry.header_bytes + kernels::blocks_for(tokens) * geometry.recent_block_bytes;
}

}  // namespace

std::uint64_t Design::most_bytes() const {
  return HybridCache::own_bytes(*this) +
         (is_full() ? FullCache::bytes(*graph, context) : uncompressed_bytes(*this, context));
}

std::uint64_t Design::least_bytes(int pinned) const {
  constexpr int kLeastFree = 32;
  if (is_full()) return most_bytes();
  return HybridCache::own_bytes(*this) +
         uncompressed_bytes(*this, std::min(pinned + std::max(kLeastFree, pinned / 4), context));
}

std::uint64_t Design::scratch_bytes(std::uint64_t bytes) const {
  return is_full() ? 0 : CompressingCache::scratch_bytes(*this, bytes - HybridCache::own_bytes(*this));
}

std::unique_ptr<Cache> make_cache(const Design& design, std::uint64_t bytes) {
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
