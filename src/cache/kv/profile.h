// Calibration statistics of a layer's keys and values, measured at packing, which make them easy to quantize.
// A slot's bytes thus depend on nothing but its own token and position.
//
// Keys have a large mean before RoPE, which RoPE then rotates with the position. So positions are grouped
// into RoPE blocks, and a key is centered on the mean as rotated to the middle of its block. Attention adds
// back what that took off the score, once for each block. Centered keys are smoothed against the queries, and
// values against the output projection. Keys, queries and centered values then get the same Hadamard rotation
// as the inputs of a matrix.
#pragma once

#include <algorithm>
#include <bit>

#include "graph/modules.h"

namespace kinglet::cache {

// For each KV head, these rows of `channels` floats.
struct KeyProfile {
  enum Row : std::uint8_t {
    kMinusKeyMean,  // before RoPE, and damped for pairs that rotate far within a RoPE block
    kMeanScores,    // the same mean with its second half negated, times score_scale()
    kKeyMultiplier,
    kQueryMultiplier,  // its inverse
    kMinusValueMean,
    kValueMultiplier,  // in version 1 files, the same for all channels
    kRetrievalScore,   // only [0] is used: how much the head retrieves single facts, relative to others
    kRows,
  };

  static std::size_t floats(const graph::AttentionShape& shape) {
    return static_cast<std::size_t>(shape.kv_heads) * kRows * graph::channels_of(shape);
  }
};

inline int rope_block_tokens(const graph::Graph& graph) {
  return std::clamp(static_cast<int>(std::bit_floor(static_cast<unsigned>(graph.trained_context))) / 8, 1,
                    256);
}

// Writes the cosines and then the sines of a layer's RoPE: head_size floats in all.
void write_rope_angles(const graph::Graph& graph, int layer, double position, float* out);

inline double middle_of_rope_block(const graph::Graph& graph, int rope_block) {
  return (rope_block + 0.5) * rope_block_tokens(graph) - 0.5;
}

// The attention scale times log2(e), so that the softmax can use powers of 2.
inline float score_scale(const graph::AttentionShape& shape) { return shape.scale * 1.44269504F; }

}  // namespace kinglet::cache
