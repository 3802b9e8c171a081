// Converts one head's keys, values and queries between the model's floats and the centered, smoothed,
// Hadamard-rotated form that is quantized. See profile.h.
#pragma once

#include "cache/kv/profile.h"
#include "cache/kv/slots.h"

namespace kinglet::cache {

class Codec {
 public:
  Codec(const kernels::Kernels& path, const graph::AttentionShape& shape, const float* layer_profile,
        int head);

  // `angles` are those of the key's RoPE block. Both return the largest magnitude.
  float transform_key(const float* key, const float* angles, float* rotated) const;
  float transform_value(const float* value, float* rotated) const;
  // Transforms a key and a value, and quantizes them into a slot of an 8-bit tier.
  void write(const float* key, const float* value, const float* angles, const Tier& tier, int slot) const;
  // Inverse transforms. These two write all of the padded channels, and may work in place.
  void restore_key(const float* rotated, const float* angles, float* key) const;
  void restore_query(const std::int8_t* codes, float scale, float* query) const;
  // The attention output, from weighted sums of rotated values, which it overwrites. Writes no padding.
  void restore_value(float* sums, float weight, float* value) const;

  void set_query(const float* query, int index, graph::Queries::Encoded& encoded) const;
  float retrieval_score() const { return row(KeyProfile::kRetrievalScore)[0]; }

 private:
  const float* row(KeyProfile::Row row) const { return profile_ + row * channels_; }

  const kernels::Kernels& path_;
  const float* profile_;
  int head_size_;
  int channels_;
  float score_scale_;
};

}  // namespace kinglet::cache
