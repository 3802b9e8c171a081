// A packed matrix that learns. Behind each weight stands a finer, latent one, which takes the gradient as if
// there were no rounding, and the weight is always its nearest value on the grid that packing chose.
#pragma once

#include <vector>

#include "quantize/import/source_weights.h"
#include "train/compute/compute_context.h"

namespace kinglet::quantize {

// How far a step goes, for a gradient of the usual size.
struct Rates {
  float in_steps = 0;    // of the grid
  float in_weights = 0;  // of the row's typical weight
  float of_scales = 0;   // as a share of each scale and multiplier
};

// The running mean square of a gradient.
inline float running_square(float& mean, float square, int step) {
  constexpr float kMinShare = 0.02F;
  return mean += (square - mean) * std::max(1 / static_cast<float>(step), kMinShare);
}

// Multiplies a scale by a little more or less than 1. `slope` is the gradient of its logarithm.
void nudge(float& scale, float slope, float& mean_square, float rate, int step);

class LatentMatrix {
 public:
  // It rewrites `panels`, which are the matrix's. If they are `floats` rounded to the nearest, a latent
  // weight starts where its float was, and those near an edge move for free. After compensation no move is
  // free, so give null: they then start in the middle, and only lasting evidence moves them.
  LatentMatrix(const train::ComputeContext& compute, graph::WeightId weight, std::uint8_t* panels,
               const SourceWeights* floats);

  // `gradient` is in the transformed space. Steps count from 1.
  void learn(const train::ComputeContext& compute, train::Rows gradient, const Rates& rates, int step);

  std::span<std::int16_t> latents() { return latents_; }
  std::span<float> mean_squares() { return mean_squares_; }

 private:
  std::uint8_t* panel_of(int row) const {
    return panels_ + row / kernels::kPanelRows * matrix_.panel_bytes();
  }
  void start_row(const kernels::Kernels& path, graph::WeightId weight, int row, const SourceWeights* floats);
  void learn_row(int row, const float* gradient, float inverse_size, const Rates& rates, int step,
                 std::uint8_t* codes);

  tensor::Matrix matrix_;
  std::uint8_t* panels_;
  int columns_;                        // padded
  std::vector<std::int16_t> latents_;  // in 256ths of the row's scale
  std::vector<float> mean_squares_;    // of the gradients of each row's weights, and then of each row's scale
};

}  // namespace kinglet::quantize
