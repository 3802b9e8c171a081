// What packing measured of a layer's keys and values, which makes them easy to round. A slot's bytes thus
// depend on nothing but its own token and position.
//
// Keys have a large mean before RoPE, which then turns with the position. So positions come in epochs, and a
// key is centred on the mean as it stands in the middle of its epoch. Attention adds back what that took off
// the score, once for each epoch. Centred keys are balanced against the queries. Keys, queries and centred
// values are then rotated like the inputs of a matrix.
#pragma once

#include <algorithm>
#include <bit>

#include "graph/modules.h"

namespace kinglet::cache {

// For each key head, these rows of `channels` floats.
struct KeyProfile {
  enum Row : std::uint8_t {
    kMinusKeyMean,  // before RoPE, and damped where a pair turns far within an epoch
    kMeanScores,    // the same mean with its second half negated, times score_scale()
    kKeyMultiplier,
    kQueryMultiplier,  // its inverse
    kMinusValueMean,
    kValueMultiplier,  // the same for all channels
    kRetrievalScore,   // only the first: how much it looks up single facts, relative to other heads
    kRows,
  };

  static std::size_t floats(const graph::AttentionShape& shape) {
    return static_cast<std::size_t>(shape.key_heads) * kRows * graph::channels_of(shape);
  }
};

inline int rope_block_tokens(const graph::Graph& graph) {
  return std::clamp(static_cast<int>(std::bit_floor(static_cast<unsigned>(graph.trained_context))) / 8, 1,
                    256);
}

// The cosines and then the sines of a layer's RoPE, a head's size in all.
void write_rope_angles(const graph::Graph& graph, int layer, double position, float* out);

inline double middle_of_rope_block(const graph::Graph& graph, int rope_block) {
  return (rope_block + 0.5) * rope_block_tokens(graph) - 0.5;
}

// Makes a query's scores exponents of 2.
inline float score_scale(const graph::AttentionShape& shape) { return shape.scale * 1.44269504F; }

}  // namespace kinglet::cache
