#include "train/compute/convolution.h"

namespace kinglet::train {
namespace {

int taps_of(const Convolution& layer) { return layer.compute.graph.weights[layer.op.weight].taps; }

// The filter weights for the input `lag` rows before the output.
const float* tap(const Convolution& layer, int back) {
  return layer.compute.weights[layer.op.weight].vector + (taps_of(layer) - 1 - back) * layer.op.width;
}

// One row of the convolution of B * x, before the output gate C.
void mix(const Convolution& layer, int row, float* out) {
  const int width = layer.op.width;
  std::fill_n(out, width, 0.0F);
  if (layer.op.bias != graph::kNone) std::copy_n(layer.compute.weights[layer.op.bias].vector, width, out);
  for (int back = 0; back < taps_of(layer) && back <= layer.positions[row]; ++back) {
    const float* const x = layer.input[row - back];
    const float* const weights = tap(layer, back);
    for (int i = 0; i < width; ++i) out[i] += weights[i] * (x[i] * x[2 * width + i]);
  }
}

}  // namespace

void Convolution::forward(Rows out) const {
  compute.for_each_row(static_cast<int>(positions.size()), [&](int row, int) {
    mix(*this, row, out[row]);
    compute.floats().multiply(out[row], input[row] + op.width, op.width, out[row]);
  });
}

void Convolution::backward(Rows gradient, Rows out) const {
  const auto rows = static_cast<int>(positions.size());
  const int width = op.width;
  const kernels::FloatKernels& floats = compute.floats();
  compute.for_each_row(rows, [&](int row, int) {
    float* const slopes = out[row];
    mix(*this, row, slopes + width);
    floats.multiply(slopes + width, gradient[row], width, slopes + width);
    std::fill_n(slopes, width, 0.0F);  // first accumulates the gradient of B * x
    for (int back = 0;
         back < taps_of(*this) && row + back < rows && positions[row + back] == positions[row] + back;
         ++back) {
      const float* const gate = input[row + back] + width;
      const float* const later = gradient[row + back];
      const float* const weights = tap(*this, back);
      for (int i = 0; i < width; ++i) slopes[i] += weights[i] * gate[i] * later[i];
    }
    floats.multiply(slopes, input[row], width, slopes + 2 * width);
    floats.multiply(slopes, input[row] + 2 * width, width, slopes);
  });
}

}  // namespace kinglet::train
