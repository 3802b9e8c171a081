#include "cache/cache.h"

#include "cache/compressing_cache.h"
#include "cache/footprint.h"
#include "cache/full_cache.h"
#include "cache/hybrid_cache.h"

namespace kinglet::cache {

std::uint64_t Design::most_bytes() const { return Footprint(*this).bytes_for(context); }

std::uint64_t Design::least_bytes(int pinned) const {
  constexpr int kLeastFree = 32;
  if (is_full()) return most_bytes();
  return Footprint(*this).bytes_for(std::min(pinned + std::max(kLeastFree, pinned / 4), context));
}

std::uint64_t Design::scratch_bytes(std::uint64_t bytes) const {
  const Footprint footprint(*this);
  return footprint.bookkeeping() + footprint.workbenches(bytes);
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
