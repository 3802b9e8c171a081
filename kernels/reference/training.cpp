// The kernels of adapters and of training, as plain loops.
#include "kernels/reference/training.h"

#include <algorithm>
#include <cmath>

namespace kinglet::kernels::reference {
namespace {

float number_at(const Components& components, int row, int column) {
  const std::size_t index = row * components.stride + column;
  return components.is_bytes ? static_cast<float>(static_cast<const std::int8_t*>(components.data)[index])
                             : static_cast<const float*>(components.data)[index];
}

}  // namespace

void dots(const float* x, const Components& components, int columns, float* out) {
  for (int row = 0; row < components.count; ++row) {
    double sum = 0;
    for (int i = 0; i < columns; ++i) sum += double{x[i]} * number_at(components, row, i);
    out[row] = static_cast<float>(sum);
  }
}

void add_weighted(const float* factors, const Components& components, int columns, float* out) {
  for (int row = 0; row < components.count; ++row) {
    for (int i = 0; i < columns; ++i) out[i] += factors[row] * number_at(components, row, i);
  }
}

void product(const Product& product) {
  for (int row = 0; row < product.rows; ++row) {
    for (int column = 0; column < product.columns; ++column) {
      float& out = product.out.data[row * product.out.stride + column];
      double sum = product.adds ? out : 0;
      for (int k = 0; k < product.depth; ++k) {
        sum += double{product.left[row * product.row_step + k * product.depth_step]} *
               product.right.data[k * product.right.stride + column];
      }
      out = static_cast<float>(sum);
    }
  }
}

void unpack_columns(BitWidth width, const std::uint8_t* panel, int columns, int first, Strided<float> out) {
  for (int row = 0; row < kPanelRows; ++row) {
    const float scale = reinterpret_cast<const float*>(panel)[row];
    for (int c = 0; c < kPanelRows; ++c)
      out.data[c * out.stride + row] =
          static_cast<float>(weight_at(width, panel, row, first + c, columns)) * scale;
  }
}

void softmax(float* x, float scale, int count) {
  const float top = *std::max_element(x, x + count);
  double total = 0;
  for (int i = 0; i < count; ++i) total += std::exp((x[i] - top) * scale);
  for (int i = 0; i < count; ++i) x[i] = static_cast<float>(std::exp((x[i] - top) * scale) / total);
}

void softmax_gradient(const float* weights, float scale, int count, float* gradient) {
  float mean = 0;
  dots(weights, {gradient, false, 0, 1}, count, &mean);
  for (int i = 0; i < count; ++i) gradient[i] = weights[i] * (gradient[i] - mean) * scale;
}

void rms_norm_gradient(const float* x, const float* weight, const float* gradient, float epsilon, int count,
                       float* out) {
  double squares = 0;
  double along = 0;
  for (int i = 0; i < count; ++i) {
    squares += double{x[i]} * x[i];
    along += double{gradient[i]} * weight[i] * x[i];
  }
  const double scale = 1 / std::sqrt(squares / count + epsilon);
  for (int i = 0; i < count; ++i)
    out[i] = static_cast<float>((gradient[i] * weight[i] - x[i] * along * scale * scale / count) * scale);
}

void silu_gradient(const float* x, const float* gradient, int count, float* out) {
  for (int i = 0; i < count; ++i) {
    const float sigmoid = 1 / (1 + std::exp(-x[i]));
    out[i] = gradient[i] * sigmoid * (1 + x[i] * (1 - sigmoid));
  }
}

void gelu_gradient(const float* x, const float* gradient, int count, float* out) {
  for (int i = 0; i < count; ++i) {
    const float sigmoid = 1 / (1 + std::exp(-kGeluLinear * x[i] - kGeluCubic * x[i] * x[i] * x[i]));
    out[i] =
        gradient[i] * sigmoid * (1 + x[i] * (kGeluLinear + 3 * kGeluCubic * x[i] * x[i]) * (1 - sigmoid));
  }
}

}  // namespace kinglet::kernels::reference
