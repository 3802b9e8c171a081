#include "cache/kv/slot_merging.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cache/kv/quantize.h"

namespace kinglet::cache {
namespace {

using kernels::kBlockSlots;
using kernels::kMaxChannels;
using kernels::kQueryTile;

constexpr float kMinCosine = 0.4F;  // an evicted slot with no key this similar is just dropped

float inverse_norm(const QuantizedVector& key, int channels) {
  return 1 / std::sqrt(static_cast<float>(sum_of_squares(key.codes, channels) + 1));
}

// scratch.worth holds the inverse norms of the survivors' keys, and 0 for the others.
void find_merge_targets(const kernels::Kernels& path, std::span<const int> victims, int first, int end,
                        const CompressionScratch& scratch) {
  const int channels = scratch.slots.channels;
  const auto count = static_cast<int>(victims.size());
  alignas(64) std::int8_t keys[kQueryTile * kMaxChannels];
  std::int32_t sums[kQueryTile];
  float best[kQueryTile];
  for (int i = 0; i < count; ++i) {
    QuantizedVector key;
    read_key(scratch.slots, victims[i], key);
    std::copy_n(key.codes, channels, keys + i * channels);
    sums[i] = std::accumulate(key.codes, key.codes + channels, 0);
    best[i] = kMinCosine / inverse_norm(key, channels);
  }
  for (int start = first / kBlockSlots * kBlockSlots; start < end; start += kBlockSlots) {
    alignas(64) std::int32_t dots[kQueryTile * kBlockSlots];
    const auto* block =
        reinterpret_cast<const std::int8_t*>(scratch.slots.key_block(start) + kernels::kSlotScaleBytes);
    path.multiply_keys({block, kBlockSlots / kernels::kPanelRows, channels, keys, sums, count, dots});
    const int from = std::max(first, start) - start;
    const int to = std::min(end, start + kBlockSlots) - start;
    for (int i = 0; i < count; ++i) {
      float similarities[kBlockSlots];
      for (int slot = from; slot < to; ++slot)
        similarities[slot] = static_cast<float>(dots[i * kBlockSlots + slot]) * scratch.worth[start + slot];
      const float max_similarity = path.floats->largest(similarities + from, to - from);
      if (max_similarity <= best[i]) continue;
      best[i] = max_similarity;
      scratch.merge_targets[victims[i]] =
          start +
          static_cast<int>(std::find(similarities + from, similarities + to, max_similarity) - similarities);
    }
  }
}

void merge_into(const kernels::Kernels& path, int value_bits, int target, std::span<const int> victims,
                const CompressionScratch& scratch) {
  const int channels = scratch.slots.channels;
  float total = scratch.attention[target];
  float sum[kMaxChannels];
  QuantizedVector value;
  read_value(scratch.slots, target, value);
  dequantize(value, channels, sum);
  for (const int victim : victims) {
    float other[kMaxChannels];
    read_value(scratch.slots, victim, value);
    dequantize(value, channels, other);
    total += scratch.attention[victim];
    const float share = scratch.attention[victim] / total;
    for (int channel = 0; channel < channels; ++channel)
      sum[channel] += share * (other[channel] - sum[channel]);
  }
  float largest = 0;
  for (int channel = 0; channel < channels; ++channel) largest = std::max(largest, std::abs(sum[channel]));
  quantize_int8(path, sum, largest, channels, value);
  requantize(value, channels, value_bits);
  write_value(scratch.slots, target, value);
  scratch.biases[target] += std::log2(total / scratch.attention[target]);
  scratch.attention[target] = total;
}

}  // namespace

void merge_slots(const kernels::Kernels& path, int value_bits, int first, int end,
                 const CompressionScratch& scratch) {
  int count = 0;
  for (int slot = first; slot < end; ++slot) {
    if (scratch.merge_targets[slot] == CompressionScratch::kEvicted) scratch.order[count++] = slot;
  }
  if (count == 0) return;
  for (int slot = first; slot < end; ++slot) {
    QuantizedVector key;
    read_key(scratch.slots, slot, key);
    scratch.worth[slot] = scratch.merge_targets[slot] == slot ? inverse_norm(key, scratch.slots.channels) : 0;
  }
  const std::span victims(scratch.order, count);
  for (int done = 0; done < count; done += kQueryTile)
    find_merge_targets(path, victims.subspan(done, std::min(kQueryTile, count - done)), first, end, scratch);

  std::ranges::sort(victims, {}, [&](int slot) { return std::pair(scratch.merge_targets[slot], slot); });
  for (int next = 0, done = 0; done < count; done = next) {
    const int target = scratch.merge_targets[victims[done]];
    while (next < count && scratch.merge_targets[victims[next]] == target) ++next;
    if (target != CompressionScratch::kEvicted)
      merge_into(path, value_bits, target, victims.subspan(done, next - done), scratch);
  }
}

}  // namespace kinglet::cache
