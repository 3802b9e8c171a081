#include "cache/layout.h"

#include "base/error.h"
#include "cache/kv/profile.h"

namespace kinglet::cache {
namespace {

constexpr int kMaxShare = 3;  // times the mean over all heads

}  // namespace

CacheLayout::CacheLayout(const CacheConfig& config)
    : traits(config.policy->traits()),
      context(config.context),
      trained_context(config.graph->trained_context),
      max_distance(trained_context - trained_context / 8),
      rope_block_size(rope_block_tokens(*config.graph)),
      rope_blocks((trained_context + rope_block_size - 1) / rope_block_size) {
  for (const int bits : {traits.key_bits, traits.value_bits}) {
    if (!is_bit_width(bits))
      fail(ErrorCode::kInvalidArgument, "a cache policy's keys and values have 2, 3, 4 or 8 bits, not {}",
           bits);
  }
  for (const graph::Layer& layer : config.graph->layers) {
    if (!layer.is_full_attention()) continue;
    const graph::AttentionShape& attention = layer.attention;
    const HeadShape shape{graph::channels_of(attention), attention.group(), rope_blocks, traits.key_bits,
                          traits.value_bits};
    heads.insert(heads.end(), attention.kv_heads, shape);
    header_bytes += attention.kv_heads * shape.header_bytes();
    recent_block_bytes += attention.kv_heads * shape.recent_block_bytes();
    old_block_bytes += attention.kv_heads * shape.old_block_bytes();
    max_channels = std::max(max_channels, shape.channels);
    max_group = std::max(max_group, shape.group);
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
