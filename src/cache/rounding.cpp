#include "cache/rounding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "cache/knob.h"

namespace kinglet::cache {
namespace {

using kernels::kMaxChannels;

// `carry` is added below the bits that are kept: half a step rounds to the nearest, and almost one rounds up.
std::uint8_t scale_byte(float scale, std::int32_t carry) {
  const float bounded =
      scale < kernels::scale_of(255) ? std::max(scale, kernels::scale_of(0)) : kernels::scale_of(255);
  return static_cast<std::uint8_t>(
      (std::bit_cast<std::int32_t>(bounded) - kernels::kLeastScaleBits + carry) >> kernels::kScaleShift);
}

// The nearest level to each number from -256 to 255.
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
constexpr float kLevelsRms[] = {80.5F, 56, 46.5F};  // of the normal distribution that they suit

}  // namespace

float dot(const float* a, const float* b, int channels) {
  constexpr int kLanes = 16;
  float sums[kLanes] = {};
  for (int first = 0; first < channels; first += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[first + lane] * b[first + lane];
  }
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
  }
  return sums[0];
}

void round_to_bytes(const kernels::Kernels& path, float* rotated, float largest, int channels, Vector& out) {
  out.scale = scale_byte(largest / 127, (1 << kernels::kScaleShift) - 1);
  const float scale = kernels::scale_of(out.scale);
  if (const float most = 127 * scale; largest > most) {
    for (int channel = 0; channel < channels; ++channel)
      rotated[channel] = std::clamp(rotated[channel], -most, most);
  }
  std::int16_t group_sums[kMaxChannels / kernels::kGroupColumns];
  path.floats->round(rotated, 1 / scale, channels, out.numbers, group_sums);
}

void round_to_bits(const kernels::Kernels& path, float* rotated, int channels, int bits, Vector& out) {
  float largest = 0;
  for (int channel = 0; channel < channels; ++channel)
    largest = std::max(largest, std::abs(rotated[channel]));
  if (bits == 8) return round_to_bytes(path, rotated, largest, channels, out);

  Vector fine;
  round_to_bytes(path, rotated, largest, channels, fine);
  int squares = 0;
  for (int channel = 0; channel < channels; ++channel)
    squares += fine.numbers[channel] * fine.numbers[channel];
  const float suited =
      kLevelsRms[bits - 2] * std::sqrt(static_cast<float>(channels) / static_cast<float>(squares + 1));
  float best = -1;
  const int tries = (int)KNOB(TRIES, 3);
  for (int attempt = 0; attempt < tries; ++attempt) {
    const auto factor =
        static_cast<int>(256 * suited * (1 + KNOB(SPREAD, 0.08) * ((float)attempt - (float)(tries - 1) / 2)));
    std::int16_t scaled[kMaxChannels];
    std::int8_t levels[kMaxChannels];
    for (int channel = 0; channel < channels; ++channel)
      scaled[channel] =
          static_cast<std::int16_t>(std::clamp((fine.numbers[channel] * factor + 128) >> 8, -256, 255) + 256);
    for (int channel = 0; channel < channels; ++channel)
      levels[channel] = kNearest[bits - 2][scaled[channel]];
    int along = 0;
    int own = 0;
    for (int channel = 0; channel < channels; ++channel) {
      along += levels[channel] * fine.numbers[channel];
      own += levels[channel] * levels[channel];
    }
    const float fit = static_cast<float>(along) / std::sqrt(static_cast<float>(own));
    if (fit <= best) continue;
    best = fit;
    std::memcpy(out.numbers, levels, channels);
    float ratio = std::sqrt(static_cast<float>(squares) / static_cast<float>(own));
    if (KNOB(UNBIASED, 0) > 0 && along > 0) ratio = (float)squares / (float)along;
    out.scale = scale_byte(kernels::scale_of(fine.scale) * ratio, 1 << (kernels::kScaleShift - 1));
  }
}

void to_floats(const Vector& vector, int channels, float* rotated) {
  const float scale = kernels::scale_of(vector.scale);
  for (int channel = 0; channel < channels; ++channel)
    rotated[channel] = scale * static_cast<float>(vector.numbers[channel]);
}

}  // namespace kinglet::cache
