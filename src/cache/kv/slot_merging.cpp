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

float inverse_length(const QuantizedVector& key, int channels) {
  return 1 / std::sqrt(static_cast<float>(sum_of_squares(key.numbers, channels) + 1));
}

// scratch.worth holds the inverse norms of the survivors' keys, and 0 for the others.
void find_hosts(const kernels::Kernels& path, std::span<const int> victims, int first, int end,
                const CompressionScratch& work) {
  const int channels = work.slots.channels;
  const auto count = static_cast<int>(victims.size());
  alignas(64) std::int8_t keys[kQueryTile * kMaxChannels];
  std::int32_t sums[kQueryTile];
  float best[kQueryTile];
  for (int i = 0; i < count; ++i) {
    QuantizedVector key;
    read_key(work.slots, victims[i], key);
    std::copy_n(key.numbers, channels, keys + i * channels);
    sums[i] = std::accumulate(key.numbers, key.numbers + channels, 0);
    best[i] = kMinCosine / inverse_length(key, channels);
  }
  for (int start = first / kBlockSlots * kBlockSlots; start < end; start += kBlockSlots) {
    alignas(64) std::int32_t products[kQueryTile * kBlockSlots];
    const auto* block =
        reinterpret_cast<const std::int8_t*>(work.slots.key_block(start) + kernels::kSlotScaleBytes);
    path.multiply_keys({block, kBlockSlots / kernels::kPanelRows, channels, keys, sums, count, products});
    const int from = std::max(first, start) - start;
    const int to = std::min(end, start + kBlockSlots) - start;
    for (int i = 0; i < count; ++i) {
      float alike[kBlockSlots];
      for (int slot = from; slot < to; ++slot)
        alike[slot] = static_cast<float>(products[i * kBlockSlots + slot]) * work.worth[start + slot];
      const float most = path.floats->largest(alike + from, to - from);
      if (most <= best[i]) continue;
      best[i] = most;
      work.hosts[victims[i]] = start + static_cast<int>(std::find(alike + from, alike + to, most) - alike);
    }
  }
}

void fold(const kernels::Kernels& path, int value_bits, int host, std::span<const int> victims,
          const CompressionScratch& work) {
  const int channels = work.slots.channels;
  float total = work.attention[host];
  float sum[kMaxChannels];
  QuantizedVector value;
  read_value(work.slots, host, value);
  to_floats(value, channels, sum);
  for (const int victim : victims) {
    float other[kMaxChannels];
    read_value(work.slots, victim, value);
    to_floats(value, channels, other);
    total += work.attention[victim];
    const float share = work.attention[victim] / total;
    for (int channel = 0; channel < channels; ++channel)
      sum[channel] += share * (other[channel] - sum[channel]);
  }
  float largest = 0;
  for (int channel = 0; channel < channels; ++channel) largest = std::max(largest, std::abs(sum[channel]));
  round_to_bytes(path, sum, largest, channels, value);
  narrow(value, channels, value_bits);
  write_value(work.slots, host, value);
  work.biases[host] += std::log2(total / work.attention[host]);
  work.attention[host] = total;
}

}  // namespace

void merge_slots(const kernels::Kernels& path, int value_bits, int first, int end,
                 const CompressionScratch& work) {
  int count = 0;
  for (int slot = first; slot < end; ++slot) {
    if (work.hosts[slot] == CompressionScratch::kNowhere) work.order[count++] = slot;
  }
  if (count == 0) return;
  for (int slot = first; slot < end; ++slot) {
    QuantizedVector key;
    read_key(work.slots, slot, key);
    work.worth[slot] = work.hosts[slot] == slot ? inverse_length(key, work.slots.channels) : 0;
  }
  const std::span victims(work.order, count);
  for (int done = 0; done < count; done += kQueryTile)
    find_hosts(path, victims.subspan(done, std::min(kQueryTile, count - done)), first, end, work);

  std::ranges::sort(victims, {}, [&](int slot) { return std::pair(work.hosts[slot], slot); });
  for (int next = 0, done = 0; done < count; done = next) {
    const int host = work.hosts[victims[done]];
    while (next < count && work.hosts[victims[next]] == host) ++next;
    if (host != CompressionScratch::kNowhere)
      fold(path, value_bits, host, victims.subspan(done, next - done), work);
  }
}

}  // namespace kinglet::cache
