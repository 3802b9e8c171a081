#include "cache/kv/float_layer.h"

#include "cache/kv/profile.h"

namespace kinglet::cache {

using kernels::kBlockSlots;

FloatKvLayer::FloatKvLayer(const kernels::Kernels& path, const graph::AttentionShape& shape, int slots)
    : path_(path),
      shape_(shape),
      channels_(graph::channels_of(shape)),
      run_bytes_(kernels::blocks_for(slots) * kernels::float_block_bytes(channels_)),
      pages_(bytes(shape, slots)) {}

std::size_t FloatKvLayer::bytes(const graph::AttentionShape& shape, int slots) {
  return 2 * kernels::float_block_bytes(graph::channels_of(shape)) * shape.kv_heads *
         kernels::blocks_for(slots);
}

void FloatKvLayer::append(int position, int head, const float* key, const float* value) {
  auto* keys = reinterpret_cast<float*>(this->keys(head, position));
  auto* values = reinterpret_cast<float*>(this->values(head, position));
  const int slot = position % kBlockSlots;
  for (int channel = 0; channel < shape_.head_size; ++channel) {
    keys[kernels::float_index(slot, channel, channels_)] = key[channel];
    values[kernels::float_index(channel, slot, kBlockSlots)] = value[channel];
  }
}

void FloatKvLayer::wipe(int first, int end) {
  constexpr float kZeros[kernels::kMaxChannels] = {};
  for (int head = 0; head < shape_.kv_heads; ++head) {
    for (int slot = first; slot < end; ++slot) append(slot, head, kZeros, kZeros);
  }
}

void FloatKvLayer::set_query(graph::Queries& queries, int index, const float* query,
                             const float* /*angles*/) const {
  float* out = queries.uncapped.floats + index * channels_;
  const float scale = score_scale(shape_);
  for (int channel = 0; channel < shape_.head_size; ++channel) out[channel] = query[channel] * scale;
  std::fill(out + shape_.head_size, out + channels_, 0.0F);
}

void FloatKvLayer::attend(const graph::Queries& queries, int segment,
                          kernels::Strided<float> partials) const {
  int visible[kernels::kQueryTile];
  const int first = segment * kernels::kSegmentSlots;
  for (int query = 0; query < queries.count; ++query)
    visible[query] = std::clamp(queries.positions[query] + 1 - first, 0, kernels::kSegmentSlots);
  path_.floats->attend_f32({.keys = keys(queries.head, first),
                            .values = values(queries.head, first),
                            .channels = channels_,
                            .count = queries.count,
                            .visible_end = visible,
                            .queries = queries.uncapped.floats,
                            .partials = partials});
}

void FloatKvLayer::finish(int /*head*/, float* total, float* out) const {
  const float scale = 1 / total[channels_ + 1];
  for (int channel = 0; channel < shape_.head_size; ++channel) out[channel] = total[channel] * scale;
}

}  // namespace kinglet::cache
