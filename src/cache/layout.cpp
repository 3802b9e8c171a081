#include "cache/layout.h"

#include "base/error.h"
#include "cache/kv/profile.h"

namespace kinglet::cache {
namespace {

constexpr int kMaxShare = 3;  // times the mean over all heads

}  // namespace

CacheLayout::CacheLayout(const CacheConfig& design)
    : traits(design.policy->traits()),
      context(design.context),
      trained(design.graph->trained_context),
      reach(trained - trained / 8),
      rope_block(rope_block_tokens(*design.graph)),
      rope_blocks((trained + rope_block - 1) / rope_block) {
  for (const int bits : {traits.key_bits, traits.value_bits}) {
    if (!is_width(bits))
      fail(ErrorCode::kInvalidArgument, "a cache policy's keys and values have 2, 3, 4 or 8 bits, not {}",
           bits);
  }
  for (const graph::Layer& layer : design.graph->layers) {
    if (!layer.keeps_all()) continue;
    const graph::AttentionShape& attention = layer.attention;
    const HeadShape shape{graph::channels_of(attention), attention.group(), rope_blocks, traits.key_bits,
                          traits.value_bits};
    heads.insert(heads.end(), attention.key_heads, shape);
    header_bytes += attention.key_heads * shape.header_bytes();
    recent_block_bytes += attention.key_heads * shape.recent_block_bytes();
    old_block_bytes += attention.key_heads * shape.old_block_bytes();
    widest = std::max(widest, shape.channels);
    largest_group = std::max(largest_group, shape.group);
  }
}

int CacheLayout::max_old_blocks(std::uint64_t bytes) const {
  return static_cast<int>(
      std::min<std::uint64_t>(kMaxShare * bytes / old_block_bytes, kernels::blocks_for(context)));
}

int CacheLayout::recent_blocks_within(std::uint64_t bytes) const {
  return static_cast<int>(
      std::min<std::uint64_t>((bytes - header_bytes) / recent_block_bytes, kernels::blocks_for(context)));
}

}  // namespace kinglet::cache
