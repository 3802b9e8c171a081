#include "train/compute/convolution.h"

namespace kinglet::train {
namespace {

int taps_of(const Convolution& layer) { return layer.compute.graph.weights[layer.op.weight].taps; }

// The filter weights for the input `lag` rows before the output.
const float* tap(const Convolution& layer, int lag) {
  return layer.compute.weights[layer.op.weight].vector + (taps_of(layer) - 1 - lag) * layer.op.width;
}

// One row of the convolution of B * x, before the output gate C.
void convolve(const Convolution& layer, int row, float* out) {
  const int width = layer.op.width;
  std::fill_n(out, width, 0.0F);
  if (layer.op.bias != graph::kNone) std::copy_n(layer.compute.weights[layer.op.bias].vector, width, out);
  for (int lag = 0; lag < taps_of(layer) && lag <= layer.positions[row]; ++lag) {
    const float* const x = layer.input[row - lag];
    const float* const weights = tap(layer, lag);
    for (int i = 0; i < width; ++i) out[i] += weights[i] * (x[i] * x[2 * width + i]);
  }
}

}  // namespace

void Convolution::forward(Rows out) const {
  compute.for_each_row(static_cast<int>(positions.size()), [&](int row, int) {
    convolve(*this, row, out[row]);
    compute.floats().multiply(out[row], input[row] + op.width, op.width, out[row]);
  });
}

void Convolution::backward(Rows gradient, Rows out) const {
  const auto rows = static_cast<int>(positions.size());
  const int width = op.width;
  const kernels::FloatKernels& floats = compute.floats();
  compute.for_each_row(rows, [&](int row, int) {
    float* const grad = out[row];
    convolve(*this, row, grad + width);
    floats.multiply(grad + width, gradient[row], width, grad + width);
    std::fill_n(grad, width, 0.0F);  // first accumulates the gradient of B * x
    for (int lag = 0;
         lag < taps_of(*this) && row + lag < rows && positions[row + lag] == positions[row] + lag; ++lag) {
      const float* const gate = input[row + lag] + width;
      const float* const later_grad = gradient[row + lag];
      const float* const weights = tap(*this, lag);
      for (int i = 0; i < width; ++i) grad[i] += weights[i] * gate[i] * later_grad[i];
    }
    floats.multiply(grad, input[row], width, grad + 2 * width);
    floats.multiply(grad, input[row] + 2 * width, width, grad);
  });
}

}  // namespace kinglet::train
