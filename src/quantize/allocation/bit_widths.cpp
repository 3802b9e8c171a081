#include "quantize/allocation/bit_widths.h"

#include <algorithm>
#include <optional>

#include "base/error.h"

namespace kinglet::quantize {
namespace {

double harm_at(const KlByBitWidth& harm, tensor::BitWidth width) {
  return harm[std::ranges::find(kIntegerWidths, width) - kIntegerWidths.begin()];
}

// Greedy knapsack: repeatedly applies the upgrade that fits the budget and removes the most KL per byte.
void widen_layers(const graph::Graph& graph, std::span<const KlByBitWidth> harms, std::uint64_t left,
                  BitWidths& widths) {
  struct Widening {
    graph::WeightId weight;
    tensor::BitWidth width;
    std::uint64_t bytes;
    double gain;
  };
  while (true) {
    std::optional<Widening> best;
    for (graph::WeightId weight = 0; weight < std::ssize(widths); ++weight) {
      const graph::WeightSpec& spec = graph.weights[weight];
      if (!spec.is_matrix() || weight == graph.head() || weight == graph.embedding()) continue;
      for (const tensor::BitWidth width : kIntegerWidths) {
        if (width <= widths[weight]) continue;
        const std::uint64_t more = shape_of(spec, width).bytes() - shape_of(spec, widths[weight]).bytes();
        const double gain = (harm_at(harms[weight], widths[weight]) - harm_at(harms[weight], width)) /
                            std::max(static_cast<double>(more), 1.0);
        if (more <= left && (!best || gain > best->gain)) best = {weight, width, more, gain};
      }
    }
    if (!best) return;
    widths[best->weight] = best->width;
    left -= best->bytes;
  }
}

}  // namespace

Bits Bits::named(std::string_view name) {
  using enum tensor::BitWidth;
  if (name == "4") return {k4, k6};
  if (name == "5") return {k5, k6};
  if (name == "6") return {k6, k6};
  if (name == "8") return {k8, k8};
  if (name == "f32") return {kF32, kF32};
  fail(ErrorCode::kInvalidArgument, "bits must be auto, 4, 5, 6, 8 or f32, not \"{}\"", name);
}

BitWidths Bits::widths(const graph::Graph& graph) const {
  BitWidths widths(graph.weights.size(), body);
  widths[graph.head()] = head;
  return widths;
}

BitWidths widths_of(const graph::Weights& weights) {
  BitWidths widths(weights.size());
  std::ranges::transform(weights, widths.begin(), [](const auto& weight) { return weight.matrix.width; });
  return widths;
}

std::uint64_t matrix_bytes(const graph::Graph& graph, const BitWidths& widths) {
  std::uint64_t bytes = 0;
  for (std::size_t weight = 0; weight < widths.size(); ++weight)
    bytes += shape_of(graph.weights[weight], widths[weight]).bytes();
  return bytes;
}

// The head and the embedding are far larger than any other matrix. By the time a greedy search picked them
// they might not fit, and their bytes would go to far worse upgrades. So all their bit widths are tried.
BitWidths choose_widths(const graph::Graph& graph, std::span<const KlByBitWidth> harms, std::uint64_t bytes) {
  BitWidths best;
  double least = 0;
  for (const tensor::BitWidth head : kIntegerWidths) {
    for (const tensor::BitWidth embedding : kIntegerWidths) {
      BitWidths widths = Bits{kIntegerWidths.front(), head}.widths(graph);
      widths[graph.embedding()] = embedding;
      const std::uint64_t taken = matrix_bytes(graph, widths);
      if (widths[graph.head()] != head || taken > bytes) continue;
      widen_layers(graph, harms, bytes - taken, widths);
      double harm = 0;
      for (std::size_t weight = 0; weight < widths.size(); ++weight)
        harm += harm_at(harms[weight], widths[weight]);
      if (!best.empty() && !(harm <= least)) continue;
      best = std::move(widths);
      least = harm;
    }
  }
  return best;
}

}  // namespace kinglet::quantize
