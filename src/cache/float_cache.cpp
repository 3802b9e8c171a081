#include "cache/float_cache.h"

namespace kinglet::cache {

using kernels::kBlockSlots;

FloatCache::FloatCache(const kernels::Kernels& path, const graph::AttentionShape& shape, int slots)
    : path_(path),
      shape_(shape),
      channels_(graph::channels_of(shape)),
      blocks_(shape.key_heads, slots, kernels::float_block_bytes(channels_)) {}

std::size_t FloatCache::bytes(const graph::AttentionShape& shape, int slots) {
  return Blocks::bytes(shape.key_heads, slots, kernels::float_block_bytes(graph::channels_of(shape)));
}

void FloatCache::append(int position, int head, const float* key, const float* value) {
  auto* keys = reinterpret_cast<float*>(blocks_.keys(head, position));
  auto* values = reinterpret_cast<float*>(blocks_.values(head, position));
  const int slot = position % kBlockSlots;
  for (int channel = 0; channel < shape_.head_size; ++channel) {
    keys[kernels::float_index(slot, channel, channels_)] = key[channel];
    values[kernels::float_index(channel, slot, kBlockSlots)] = value[channel];
  }
}

void FloatCache::wipe(int first, int end) {
  constexpr float kZeros[kernels::kMaxChannels] = {};
  for (int head = 0; head < shape_.key_heads; ++head) {
    for (int slot = first; slot < end; ++slot) append(slot, head, kZeros, kZeros);
  }
}

void FloatCache::set_query(graph::Queries& queries, int index, const float* query) const {
  float* out = queries.values + index * channels_;
  const float scale = score_scale(shape_);
  for (int channel = 0; channel < shape_.head_size; ++channel) out[channel] = query[channel] * scale;
  std::fill(out + shape_.head_size, out + channels_, 0.0F);
}

void FloatCache::attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const {
  int visible[kernels::kQueryTile];
  path_.floats->attend_f32(blocks_.segment(queries, segment, channels_, visible, partials));
}

void FloatCache::finish(float* total, float* out) const {
  const float scale = 1 / total[channels_ + 1];
  for (int channel = 0; channel < shape_.head_size; ++channel) out[channel] = total[channel] * scale;
}

}  // namespace kinglet::cache
