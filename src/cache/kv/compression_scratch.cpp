#include "cache/kv/compression_scratch.h"

#include <algorithm>

namespace kinglet::cache {

CompressionScratch::CompressionScratch(const CacheLayout& layout, int slot_count, std::byte* memory) {
  // Each tier may end within a block, and a segment's scores may pass the end of both.
  const auto blocks = static_cast<std::size_t>(kernels::blocks_for(slot_count)) + 2;
  stride = (blocks + 2 * kernels::kSegmentBlocks) * kernels::kBlockSlots;
  const auto take = [&]<class T>(T*& part, std::size_t items) {
    part = memory == nullptr ? nullptr : reinterpret_cast<T*>(memory + size);
    size += items * sizeof(T);
  };
  const HeadShape largest{layout.max_channels, layout.max_group, layout.rope_blocks};
  take(header, largest.header_bytes());
  for (int** part : {&positions, &order, &merge_targets}) take(*part, stride);
  for (float** part : {&attention, &novelty, &biases, &usage, &worth}) take(*part, stride);
  // The scores share memory with the slots, which are unpacked only after scoring.
  scores = reinterpret_cast<float*>(memory == nullptr ? nullptr : memory + size);
  const std::size_t scores_end = size + kernels::kQueryTile * stride * sizeof(float);
  for (std::uint8_t** part : {&slots.keys, &slots.values})
    take(*part, blocks * largest.recent_block_bytes() / 2);
  size = std::max(size, scores_end);
}

}  // namespace kinglet::cache
