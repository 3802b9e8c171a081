#include "quantize/allocation/default_size.h"

#include <algorithm>
#include <cmath>

#include "quantize/allocation/bit_widths.h"

namespace kinglet::quantize {
namespace {

// Small models lose the most to quantization, and a few more bytes matter the least there.
constexpr std::uint64_t kSmallModelParameters = 1'000'000'000;
constexpr double kSmallModelBits = 5.05;  // per weight, counting the whole file

// Each bit quarters the squared error, so requantizing with this many more bits adds about an eighth to it.
constexpr double kRequantizationBits = 1.5;
// Above this, use 8 bits: there is no 7-bit type, and the matrices left at 6 would add far more error.
constexpr double kMaxMixedBits = 6.95;

}  // namespace

std::uint64_t default_matrix_bytes(const graph::Graph& graph, std::uint64_t other_bytes, double source_bits) {
  const auto bytes_at_4_bits =
      static_cast<double>(matrix_bytes(graph, BitsPreset::named("4").bit_widths(graph)));
  const auto bytes_at_8_bits =
      static_cast<double>(matrix_bytes(graph, BitsPreset::named("8").bit_widths(graph)));
  double bytes = bytes_at_4_bits;
  if (graph.parameters() < kSmallModelParameters) {
    bytes = std::max(bytes, static_cast<double>(graph.parameters()) * kSmallModelBits / 8 -
                                static_cast<double>(other_bytes));
  }
  if (source_bits > 0) {
    const double bits = source_bits + kRequantizationBits;
    bytes = bits > kMaxMixedBits ? bytes_at_8_bits : std::max(bytes, bytes_at_8_bits * bits / 8);
  }
  return static_cast<std::uint64_t>(std::min(bytes, bytes_at_8_bits));
}

double effective_bits(const format::gguf::File& file) {
  double weights = 0;
  double error = 0;
  for (const auto& [name, tensor] : file.tensors()) {
    const auto count = static_cast<double>(tensor.elements);
    weights += count;
    if (tensor.type->values > 1) error += count * std::exp2(-16.0 * tensor.type->bytes / tensor.type->values);
  }
  return error > 0 ? std::round(-5 * std::log2(error / weights)) / 10 : 0;
}

}  // namespace kinglet::quantize
