#include "cache/int8_cache.h"

#include <cstring>

namespace kinglet::cache {

using kernels::kBlockSlots;
using kernels::kMaxChannels;
using kernels::kPanelRows;
using kernels::kUnitColumns;

Int8Cache::Int8Cache(const kernels::Kernels& path, const graph::AttentionShape& shape, int slots,
                     const float* profile)
    : path_(path),
      shape_(shape),
      channels_(graph::channels_of(shape)),
      profile_(profile),
      blocks_(shape.key_heads, slots, kernels::int8_block_bytes(channels_)) {}

std::size_t Int8Cache::bytes(const graph::AttentionShape& shape, int slots) {
  return Blocks::bytes(shape.key_heads, slots, kernels::int8_block_bytes(graph::channels_of(shape)));
}

tensor::Rounded Int8Cache::round(const float* x, const float* multiplier, std::int8_t* out) const {
  alignas(64) float rotated[kMaxChannels];
  std::int16_t group_sums[kMaxChannels / kernels::kGroupColumns];
  if (shape_.head_size != channels_) {
    std::fill(std::copy_n(x, shape_.head_size, rotated), rotated + channels_, 0.0F);
    x = rotated;
  }
  return tensor::rotate_and_round(path_, x, multiplier, channels_, rotated, out, group_sums);
}

void Int8Cache::append(int position, int head, const float* key, const float* value) {
  const int slot = position % kBlockSlots;
  const int channels = channels_;
  alignas(64) float centred[kMaxChannels];
  alignas(64) std::int8_t bytes[kMaxChannels];

  std::uint8_t* keys = blocks_.keys(head, position);
  path_.floats->add(key, profile(head, 0), shape_.head_size, centred);
  reinterpret_cast<float*>(keys)[slot] = round(centred, profile(head, 1), bytes).scale;
  keys += kernels::kSlotScaleBytes + kernels::byte_index(slot, 0, channels);
  for (int channel = 0; channel < channels; channel += kUnitColumns, keys += kernels::kUnitBytes) {
    std::memcpy(keys, bytes + channel, kUnitColumns);
  }

  std::uint8_t* values = blocks_.values(head, position);
  reinterpret_cast<float*>(values)[slot] = round(value, tensor::ones(), bytes).scale;
  for (int first = 0; first < channels; first += kPanelRows) {
    std::uint8_t* lanes = values + kernels::kSlotScaleBytes + kernels::byte_index(first, slot, kBlockSlots);
#pragma GCC unroll 16
    for (int row = 0; row < kPanelRows; ++row)
      lanes[row * kUnitColumns] = static_cast<std::uint8_t>(bytes[first + row]);
  }
}

void Int8Cache::set_query(graph::Queries& queries, int index, const float* query) const {
  const tensor::Rounded rounded = round(query, profile(queries.head, 2),
                                        reinterpret_cast<std::int8_t*>(queries.values) + index * channels_);
  queries.scales[index] = rounded.scale * score_scale(shape_);
  queries.sums[index] = rounded.sum;
}

void Int8Cache::attend(const graph::Queries& queries, int segment, kernels::Strided<float> partials) const {
  int visible[kernels::kQueryTile];
  path_.floats->attend_int8(path_, blocks_.segment(queries, segment, channels_, visible, partials));
}

void Int8Cache::finish(float* total, float* out) const {
  alignas(64) float scales[kMaxChannels];
  const float scale = 1 / total[channels_ + 1];
  for (int first = 0; first < channels_; first += kernels::kGroupColumns)
    std::fill_n(scales + first, kernels::kGroupColumns, scale);
  path_.floats->rotate(total, scales, channels_, total);
  std::copy_n(total, shape_.head_size, out);
}

}  // namespace kinglet::cache
