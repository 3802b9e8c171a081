#include "cache/cache.h"

#include "cache/full_cache.h"

namespace kinglet::cache {

std::uint64_t Design::most_bytes() const { return FullCache::bytes(*graph, context); }
std::uint64_t Design::least_bytes(int /*pinned*/) const { return most_bytes(); }
std::uint64_t Design::scratch_bytes(std::uint64_t /*bytes*/) const { return 0; }

std::unique_ptr<Cache> make_cache(const Design& design, std::uint64_t /*bytes*/) {
  return std::make_unique<FullCache>(design);
}

}  // namespace kinglet::cache
