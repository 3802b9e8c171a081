#include "pack/widths.h"

#include <algorithm>
#include <optional>

#include "base/error.h"

namespace kinglet::packing {
namespace {

double harm_at(const Harm& harm, tensor::Width width) {
  return harm[std::ranges::find(kIntegerWidths, width) - kIntegerWidths.begin()];
}

// Again and again, the widening that fits and removes the most harm for its bytes.
void widen_layers(const graph::Graph& graph, std::span<const Harm> harms, std::uint64_t left,
                  Widths& widths) {
  struct Widening {
    graph::WeightId weight;
    tensor::Width width;
    std::uint64_t bytes;
    double gain;
  };
  while (true) {
    std::optional<Widening> best;
    for (graph::WeightId weight = 0; weight < std::ssize(widths); ++weight) {
      const graph::WeightSpec& spec = graph.weights[weight];
      if (!spec.is_matrix() || weight == graph.head() || weight == graph.embedding()) continue;
      for (const tensor::Width width : kIntegerWidths) {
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
  using enum tensor::Width;
  if (name == "4") return {k4, k6};
  if (name == "5") return {k5, k6};
  if (name == "6") return {k6, k6};
  if (name == "8") return {k8, k8};
  if (name == "f32") return {kF32, kF32};
  fail(ErrorCode::kInvalidArgument, "bits must be auto, 4, 5, 6, 8 or f32, not \"{}\"", name);
}

Widths Bits::widths(const graph::Graph& graph) const {
  Widths widths(graph.weights.size(), body);
  widths[graph.head()] = head;
  return widths;
}

Widths widths_of(const graph::Weights& weights) {
  Widths widths(weights.size());
  std::ranges::transform(weights, widths.begin(), [](const auto& weight) { return weight.matrix.width; });
  return widths;
}

std::uint64_t matrix_bytes(const graph::Graph& graph, const Widths& widths) {
  std::uint64_t bytes = 0;
  for (std::size_t weight = 0; weight < widths.size(); ++weight)
    bytes += shape_of(graph.weights[weight], widths[weight]).bytes();
  return bytes;
}

// The head and the embedding are far larger than any other matrix. By their turn they might no longer fit,
// and their bytes would go to much less use. So each of their widths is tried.
Widths choose_widths(const graph::Graph& graph, std::span<const Harm> harms, std::uint64_t bytes) {
  Widths best;
  double least = 0;
  for (const tensor::Width head : kIntegerWidths) {
    for (const tensor::Width embedding : kIntegerWidths) {
      Widths widths = Bits{kIntegerWidths.front(), head}.widths(graph);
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

}  // namespace kinglet::packing
