#include "cache/merger.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cache/rounding.h"

namespace kinglet::cache {
namespace {

using kernels::kBlockSlots;
using kernels::kMaxChannels;
using kernels::kQueryTile;

constexpr float kLeastCosine = 0.4F;  // a slot that is less like any other is just dropped

float inverse_length(const Vector& key, int channels) {
  return 1 / std::sqrt(static_cast<float>(sum_of_squares(key.numbers, channels) + 1));
}

// bench.worth holds the inverse lengths of the survivors' keys, and 0 for the others.
void find_hosts(const kernels::Kernels& path, std::span<const int> victims, int first, int end,
                const Workbench& bench) {
  const int channels = bench.slots.channels;
  const auto count = static_cast<int>(victims.size());
  alignas(64) std::int8_t keys[kQueryTile * kMaxChannels];
  std::int32_t sums[kQueryTile];
  float best[kQueryTile];
  for (int i = 0; i < count; ++i) {
    Vector key;
    read_key(bench.slots, victims[i], key);
    std::copy_n(key.numbers, channels, keys + i * channels);
    sums[i] = std::accumulate(key.numbers, key.numbers + channels, 0);
    best[i] = kLeastCosine / inverse_length(key, channels);
  }
  for (int start = first / kBlockSlots * kBlockSlots; start < end; start += kBlockSlots) {
    alignas(64) std::int32_t products[kQueryTile * kBlockSlots];
    const auto* block =
        reinterpret_cast<const std::int8_t*>(bench.slots.key_block(start) + kernels::kSlotScaleBytes);
    path.multiply_keys({block, kBlockSlots / kernels::kPanelRows, channels, keys, sums, count, products});
    const int from = std::max(first, start) - start;
    const int to = std::min(end, start + kBlockSlots) - start;
    for (int i = 0; i < count; ++i) {
      float alike[kBlockSlots];
      for (int slot = from; slot < to; ++slot)
        alike[slot] = static_cast<float>(products[i * kBlockSlots + slot]) * bench.worth[start + slot];
      const float most = path.floats->largest(alike + from, to - from);
      if (most <= best[i]) continue;
      best[i] = most;
      bench.hosts[victims[i]] = start + static_cast<int>(std::find(alike + from, alike + to, most) - alike);
    }
  }
}

void fold(const kernels::Kernels& path, int value_bits, int host, std::span<const int> victims,
          const Workbench& bench) {
  const int channels = bench.slots.channels;
  float total = bench.attention[host];
  float sum[kMaxChannels];
  Vector value;
  read_value(bench.slots, host, value);
  to_floats(value, channels, sum);
  for (const int victim : victims) {
    float other[kMaxChannels];
    read_value(bench.slots, victim, value);
    to_floats(value, channels, other);
    total += bench.attention[victim];
    const float share = bench.attention[victim] / total;
    for (int channel = 0; channel < channels; ++channel)
      sum[channel] += share * (other[channel] - sum[channel]);
  }
  float largest = 0;
  for (int channel = 0; channel < channels; ++channel) largest = std::max(largest, std::abs(sum[channel]));
  round_to_bytes(path, sum, largest, channels, value);
  narrow(value, channels, value_bits);
  write_value(bench.slots, host, value);
  bench.biases[host] += std::log2(total / bench.attention[host]);
  bench.attention[host] = total;
}

void merge_stretch(const kernels::Kernels& path, int value_bits, int first, int end, const Workbench& bench) {
  int count = 0;
  for (int slot = first; slot < end; ++slot) {
    if (bench.hosts[slot] == Workbench::kNowhere) bench.order[count++] = slot;
  }
  if (count == 0) return;
  for (int slot = first; slot < end; ++slot) {
    Vector key;
    read_key(bench.slots, slot, key);
    bench.worth[slot] = bench.hosts[slot] == slot ? inverse_length(key, bench.slots.channels) : 0;
  }
  const std::span victims(bench.order, count);
  for (int done = 0; done < count; done += kQueryTile)
    find_hosts(path, victims.subspan(done, std::min(kQueryTile, count - done)), first, end, bench);

  std::ranges::sort(victims, {}, [&](int slot) { return std::pair(bench.hosts[slot], slot); });
  for (int next = 0, done = 0; done < count; done = next) {
    const int host = bench.hosts[victims[done]];
    while (next < count && bench.hosts[victims[next]] == host) ++next;
    if (host != Workbench::kNowhere) fold(path, value_bits, host, victims.subspan(done, next - done), bench);
  }
}

}  // namespace

void merge_slots(const kernels::Kernels& path, int value_bits, int first, int end, const Workbench& bench) {
  constexpr int kStretch = 256;  // far slots are one long epoch
  for (; first < end; first += kStretch)
    merge_stretch(path, value_bits, first, std::min(first + kStretch, end), bench);
}

}  // namespace kinglet::cache
