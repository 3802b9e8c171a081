#include "quantize/allocation/bit_widths.h"

#include <algorithm>
#include <optional>

#include "base/error.h"

namespace kinglet::quantize {
namespace {

double kl_at(const KlByBitWidth& kl, tensor::BitWidth bits) { return kl[tensor::index_of(bits)]; }

// Greedy knapsack: repeatedly applies the upgrade that fits the budget and removes the most KL per byte.
void upgrade_greedily(const graph::Graph& graph, std::span<const KlByBitWidth> sensitivities,
                      std::uint64_t budget, BitWidths& bit_widths) {
  struct Upgrade {
    graph::WeightId weight;
    tensor::BitWidth bits;
    std::uint64_t bytes;
    double gain;
  };
  while (true) {
    std::optional<Upgrade> best;
    for (graph::WeightId weight = 0; weight < std::ssize(bit_widths); ++weight) {
      const graph::WeightSpec& spec = graph.weights[weight];
      if (!spec.is_matrix() || weight == graph.head() || weight == graph.embedding()) continue;
      for (const tensor::QuantType& type : tensor::kIntegerTypes) {
        const tensor::BitWidth bits = type.bits;
        if (bits <= bit_widths[weight]) continue;
        const std::uint64_t extra_bytes =
            shape_of(spec, bits).bytes() - shape_of(spec, bit_widths[weight]).bytes();
        const double gain =
            (kl_at(sensitivities[weight], bit_widths[weight]) - kl_at(sensitivities[weight], bits)) /
            std::max(static_cast<double>(extra_bytes), 1.0);
        if (extra_bytes <= budget && (!best || gain > best->gain)) best = {weight, bits, extra_bytes, gain};
      }
    }
    if (!best) return;
    bit_widths[best->weight] = best->bits;
    budget -= best->bytes;
  }
}

}  // namespace

BitsPreset BitsPreset::named(std::string_view name) {
  std::string names = "auto";
  for (const tensor::QuantType& type : tensor::kQuantTypes) {
    if (type.name == name) return {type.bits, type.head};
    names += fmt::format("{}{}", &type == &tensor::kQuantTypes.back() ? " or " : ", ", type.name);
  }
  fail(ErrorCode::kInvalidArgument, "bits must be {}, not \"{}\"", names, name);
}

BitWidths BitsPreset::bit_widths(const graph::Graph& graph) const {
  BitWidths bit_widths(graph.weights.size(), body);
  bit_widths[graph.head()] = head;
  return bit_widths;
}

BitWidths bit_widths_of(const graph::Weights& weights) {
  BitWidths bit_widths(weights.size());
  std::ranges::transform(weights, bit_widths.begin(), [](const auto& weight) { return weight.matrix.bits; });
  return bit_widths;
}

std::uint64_t matrix_bytes(const graph::Graph& graph, const BitWidths& bit_widths) {
  std::uint64_t bytes = 0;
  for (std::size_t weight = 0; weight < bit_widths.size(); ++weight)
    bytes += shape_of(graph.weights[weight], bit_widths[weight]).bytes();
  return bytes;
}

// The head and the embedding are far larger than any other matrix. By the time a greedy search picked them
// they might not fit, and their bytes would go to far worse upgrades. So all their bit widths are tried.
BitWidths choose_bit_widths(const graph::Graph& graph, std::span<const KlByBitWidth> sensitivities,
                            std::uint64_t bytes) {
  BitWidths best;
  double best_kl = 0;
  for (const tensor::QuantType& head : tensor::kIntegerTypes) {
    for (const tensor::QuantType& embedding : tensor::kIntegerTypes) {
      BitWidths bit_widths = BitsPreset{tensor::kIntegerTypes.front().bits, head.bits}.bit_widths(graph);
      bit_widths[graph.embedding()] = embedding.bits;
      const std::uint64_t used_bytes = matrix_bytes(graph, bit_widths);
      if (bit_widths[graph.head()] != head.bits || used_bytes > bytes) continue;
      upgrade_greedily(graph, sensitivities, bytes - used_bytes, bit_widths);
      double kl = 0;
      for (std::size_t weight = 0; weight < bit_widths.size(); ++weight)
        kl += kl_at(sensitivities[weight], bit_widths[weight]);
      if (!best.empty() && !(kl <= best_kl)) continue;
      best = std::move(bit_widths);
      best_kl = kl;
    }
  }
  return best;
}

}  // namespace kinglet::quantize
