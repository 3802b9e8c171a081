// From samples of what flows through a model, the multipliers that make its numbers easy to round.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "tensor/quantize.h"

namespace kinglet::quantize {

// A text's first token becomes the sink that all attention leans on, by way of a few channels that are
// hundreds of times larger than for any other token. Leaving it out doubles SmolLM2-135M's KL at 4 bits. At
// full size it would speak for all tokens.
constexpr float kFirstTokenShare = 0.125F;

struct Samples {
  std::size_t width = 0;
  std::vector<float> values;  // [count][width]

  std::size_t count() const { return values.size() / width; }
  const float* row(std::size_t index) const { return &values[index * width]; }
};

// Gives each channel's input and weights the same size, by dividing one and multiplying the other.
tensor::InputProfile smooth_activations(const kernels::Kernels& path, const Samples& inputs,
                                        std::span<const double> column_squares);

// What one layer's attention was given. Queries and keys come after RoPE.
struct AttentionSamples {
  const Samples& queries;
  const Samples& keys;
  const Samples& values;
  std::span<const int> positions;  // of each sample
};

// A cache::KeyProfile.
std::vector<float> profile_attention(const kernels::Kernels& path, const graph::Graph& graph, int layer,
                                     const AttentionSamples& samples);

}  // namespace kinglet::quantize
