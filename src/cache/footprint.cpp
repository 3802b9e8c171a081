#include "cache/footprint.h"

#include <unistd.h>

#include <algorithm>

#include "cache/kv/compressing_cache.h"
#include "cache/kv/full_cache.h"

namespace kinglet::cache {

using kernels::kBlockSlots;

Footprint::Footprint(const CacheConfig& config)
    : layout_(config),
      is_full_(config.is_full()),
      workers_(config.workers->count()),
      fixed_bytes_(config.fixed_bytes()),
      header_bytes_(is_full_ ? 0 : layout_.header_bytes),
      block_bytes_(is_full_ ? FullCache::bytes(*config.graph, kBlockSlots) : layout_.recent_block_bytes),
      bookkeeping_(is_full_ ? 0 : CompressingCache::bookkeeping_bytes(*config.graph, layout_)),
      page_slack_(4 * layout_.heads.size() * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE))) {}

std::uint64_t Footprint::bytes_for(int tokens) const {
  return fixed_bytes_ + header_bytes_ + kernels::blocks_for(tokens) * block_bytes_;
}

int Footprint::tokens_within(std::uint64_t budget) const {
  const std::uint64_t blocks = (budget - std::min(budget, bytes_for(0))) / block_bytes_;
  return static_cast<int>(
      std::min<std::uint64_t>(blocks * kBlockSlots, std::min(layout_.context, layout_.trained_context)));
}

std::uint64_t Footprint::compression_scratch(std::uint64_t budget) const {
  return is_full_ ? 0
                  : workers_ * CompressingCache::compression_scratch_bytes(layout_, budget - fixed_bytes_);
}

std::uint64_t Footprint::resident(int tokens, std::uint64_t budget) const {
  if (tokens > tokens_within(budget)) return budget + bookkeeping_ + compression_scratch(budget);
  return std::min(budget, bytes_for(tokens) + page_slack_) + bookkeeping_;
}

std::uint64_t Footprint::resident_in_branch(int shared, int tokens) const {
  const int own = is_full_ ? tokens : tokens - shared + kBlockSlots;
  return bytes_for(own) + page_slack_ + bookkeeping_;
}

}  // namespace kinglet::cache
