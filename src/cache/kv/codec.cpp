#include "cache/kv/codec.h"

#include "cache/kv/quantize.h"
#include "tensor/matmul.h"

namespace kinglet::cache {

using kernels::kMaxChannels;

Codec::Codec(const kernels::Kernels& path, const graph::AttentionShape& shape, const float* layer_profile,
             int head)
    : path_(path),
      profile_(layer_profile + head * KeyProfile::kRows * graph::channels_of(shape)),
      size_(shape.head_size),
      channels_(graph::channels_of(shape)),
      score_scale_(score_scale(shape)) {}

float Codec::rotate_key(const float* key, const float* turn, float* rotated) const {
  alignas(64) float centred[kMaxChannels];
  path_.floats->rope(row(KeyProfile::kMinusKeyMean), turn, turn + size_ / 2, size_ / 2, centred);
  path_.floats->add(key, centred, size_, centred);
  std::fill(centred + size_, centred + channels_, 0.0F);
  return path_.floats->rotate(centred, row(KeyProfile::kKeyMultiplier), channels_, rotated);
}

float Codec::rotate_value(const float* value, float* rotated) const {
  path_.floats->add(value, row(KeyProfile::kMinusValueMean), size_, rotated);
  std::fill(rotated + size_, rotated + channels_, 0.0F);
  return path_.floats->rotate(rotated, row(KeyProfile::kValueMultiplier), channels_, rotated);
}

void Codec::write(const float* key, const float* value, const float* turn, const Tier& tier, int slot) const {
  alignas(64) float rotated[kMaxChannels];
  QuantizedVector vector;
  round_to_bytes(path_, rotated, rotate_key(key, turn, rotated), channels_, vector);
  write_key(tier, slot, vector);
  round_to_bytes(path_, rotated, rotate_value(value, rotated), channels_, vector);
  write_value(tier, slot, vector);
}

// The Hadamard rotation is its own inverse.
void Codec::restore_key(const float* rotated, const float* turn, float* key) const {
  alignas(64) float minus_mean[kMaxChannels];
  path_.floats->rope(row(KeyProfile::kMinusKeyMean), turn, turn + size_ / 2, size_ / 2, minus_mean);
  path_.floats->rotate(rotated, tensor::ones(), channels_, key);
  path_.floats->multiply(key, row(KeyProfile::kQueryMultiplier), channels_, key);
  for (int channel = 0, end = size_; channel < end; ++channel) key[channel] -= minus_mean[channel];
}

void Codec::restore_query(const std::int8_t* numbers, float scale, float* query) const {
  const float step = scale / score_scale_;
  for (int channel = 0; channel < channels_; ++channel)
    query[channel] = step * static_cast<float>(numbers[channel]);
  path_.floats->rotate(query, tensor::ones(), channels_, query);
  path_.floats->multiply(query, row(KeyProfile::kKeyMultiplier), channels_, query);
}

void Codec::restore_value(float* sums, float weight, float* value) const {
  path_.floats->rotate(sums, tensor::ones(), channels_, sums);
  const float scale = 1 / (weight * row(KeyProfile::kValueMultiplier)[0]);
  const float* minus_mean = row(KeyProfile::kMinusValueMean);
  for (int channel = 0, end = size_; channel < end; ++channel)
    value[channel] = sums[channel] * scale - minus_mean[channel];
}

void Codec::set_query(const float* query, int index, graph::Queries::Form& form) const {
  float* means = form.floats + index * channels_;
  const float* mean = row(KeyProfile::kMeanScores);
  path_.floats->rope(query, mean, mean + size_ / 2, size_ / 2, means);
  std::fill(means + size_, means + channels_, 0.0F);

  alignas(64) float rotated[kMaxChannels];
  std::int16_t group_sums[kMaxChannels / kernels::kGroupColumns];
  if (size_ != channels_) {
    std::fill(std::copy_n(query, size_, rotated), rotated + channels_, 0.0F);
    query = rotated;
  }
  const tensor::QuantizedRow rounded =
      tensor::rotate_and_quantize(path_, query, row(KeyProfile::kQueryMultiplier), channels_, rotated,
                                  form.bytes + index * channels_, group_sums);
  form.scales[index] = rounded.scale * score_scale_;
  form.sums[index] = rounded.sum;
}

}  // namespace kinglet::cache
