#include "pack/widths.h"

#include <optional>

#include "base/error.h"

namespace kinglet::packing {

Bits Bits::named(std::string_view name) {
  using enum tensor::Width;
  if (name == "4") return {k4, k6};
  if (name == "5") return {k5, k6};
  if (name == "6") return {k6, k6};
  if (name == "8") return {k8, k8};
  if (name == "f32") return {kF32, kF32};
  fail(ErrorCode::kInvalidArgument, "bits must be 4, 5, 6, 8 or f32, not \"{}\"", name);
}

Widths Bits::widths(const graph::Graph& graph) const {
  Widths widths(graph.weights.size(), body);
  widths[graph.head()] = head;
  return widths;
}

std::uint64_t matrix_bytes(const graph::Graph& graph, const Widths& widths) {
  std::uint64_t bytes = 0;
  for (std::size_t weight = 0; weight < widths.size(); ++weight)
    bytes += shape_of(graph.weights[weight], widths[weight]).bytes();
  return bytes;
}

// Again and again, the widening that fits and removes the most harm for its bytes.
Widths choose_widths(const graph::Graph& graph, std::span<const Harm> harms, std::uint64_t bytes) {
  struct Widening {
    std::size_t weight;
    std::size_t level;
    std::uint64_t bytes;
    double gain;
  };
  Widths widths(graph.weights.size(), kIntegerWidths.front());
  std::vector<std::size_t> levels(widths.size());
  for (std::uint64_t left = bytes - matrix_bytes(graph, widths);;) {
    std::optional<Widening> best;
    for (std::size_t weight = 0; weight < widths.size(); ++weight) {
      const graph::WeightSpec& spec = graph.weights[weight];
      for (std::size_t level = levels[weight] + 1; spec.is_matrix() && level < kIntegerWidths.size();
           ++level) {
        const std::uint64_t more =
            shape_of(spec, kIntegerWidths[level]).bytes() - shape_of(spec, widths[weight]).bytes();
        const double gain =
            (harms[weight][levels[weight]] - harms[weight][level]) / std::max(static_cast<double>(more), 1.0);
        if (more <= left && (!best || gain > best->gain)) best = {weight, level, more, gain};
      }
    }
    if (!best) return widths;
    levels[best->weight] = best->level;
    widths[best->weight] = kIntegerWidths[best->level];
    left -= best->bytes;
  }
}

}  // namespace kinglet::packing
