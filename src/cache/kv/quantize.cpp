#include "cache/kv/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace kinglet::cache {
namespace {

using kernels::kMaxChannels;

// `carry` is added below the bits that are kept: half a step rounds to the nearest, and almost one rounds up.
std::uint8_t encode_scale(float scale, std::int32_t carry) {
  const float bounded = scale < kernels::decode_scale(255) ? std::max(scale, kernels::decode_scale(0))
                                                           : kernels::decode_scale(255);
  return static_cast<std::uint8_t>((std::bit_cast<std::int32_t>(bounded) - kernels::kMinScaleBits + carry) >>
                                   kernels::kScaleShift);
}

// The nearest quantization level to each integer from -256 to 255.
using NearestLevels = std::array<std::int8_t, 512>;

constexpr NearestLevels nearest_levels(int bits) {
  NearestLevels nearest{};
  for (int number = -256; number < 256; ++number) {
    const auto distance = [&](int level) { return (level - number) * (level - number); };
    nearest[number + 256] =
        *std::ranges::min_element(kernels::levels_of(bits), kernels::levels_of(bits) + 16, {}, distance);
  }
  return nearest;
}

constexpr NearestLevels kNearest[] = {nearest_levels(2), nearest_levels(3), nearest_levels(4)};
constexpr float kLevelsRms[] = {80.5F, 56, 46.5F};  // of the normal distribution that the levels fit

}  // namespace

void quantize_int8(const kernels::Kernels& path, float* rotated, float largest, int channels,
                   QuantizedVector& out) {
  out.scale = encode_scale(largest / 127, (1 << kernels::kScaleShift) - 1);
  const float scale = kernels::decode_scale(out.scale);
  if (const float limit = 127 * scale; largest > limit) {
    for (int channel = 0; channel < channels; ++channel)
      rotated[channel] = std::clamp(rotated[channel], -limit, limit);
  }
  std::int16_t group_sums[kMaxChannels / kernels::kGroupColumns];
  path.floats->quantize_int8(rotated, 1 / scale, channels, out.codes, group_sums);
}

void requantize(QuantizedVector& vector, int channels, int bits) {
  if (bits == 8) return;
  const QuantizedVector original = vector;
  const auto squares = static_cast<float>(sum_of_squares(original.codes, channels));
  const float base_factor = kLevelsRms[bits - 2] * std::sqrt(static_cast<float>(channels) / (squares + 1));
  const NearestLevels& nearest = kNearest[bits - 2];
  float best = -1;
  for (const float stretch : {0.92F, 1.0F, 1.08F}) {
    const auto factor = static_cast<int>(256 * base_factor * stretch);
    std::int8_t levels[kMaxChannels];
    for (int channel = 0; channel < channels; ++channel)
      levels[channel] = nearest[std::clamp((original.codes[channel] * factor + 128) >> 8, -256, 255) + 256];
    int dot = 0;
    for (int channel = 0; channel < channels; ++channel) dot += levels[channel] * original.codes[channel];
    const float norm = std::sqrt(static_cast<float>(sum_of_squares(levels, channels)));
    const float fit = static_cast<float>(dot) / norm;
    if (fit <= best) continue;
    best = fit;
    std::memcpy(vector.codes, levels, channels);
    vector.scale = encode_scale(kernels::decode_scale(original.scale) * std::sqrt(squares) / norm,
                                1 << (kernels::kScaleShift - 1));
  }
}

void dequantize(const QuantizedVector& vector, int channels, float* rotated) {
  const float scale = kernels::decode_scale(vector.scale);
  for (int channel = 0; channel < channels; ++channel)
    rotated[channel] = scale * static_cast<float>(vector.codes[channel]);
}

}  // namespace kinglet::cache
